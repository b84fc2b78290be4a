#pragma once
#include <Halide.h>

namespace sylvite::generators {

/// One over the root of the mean square of row `m` of `x(n, m)`.
inline Halide::Func inverse_rms(const Halide::Func &x, const Halide::Expr &columns, const Halide::Expr &eps) {
    const Halide::Var m("m");
    const Halide::RDom r(0, columns, "r");
    Halide::Func mean_square("mean_square"), inverse("inverse_rms");
    mean_square(m) = sum(x(r, m) * x(r, m), "squares") / max(columns, 1); // An empty row has a scale too.
    inverse(m) = 1.0F / sqrt(mean_square(m) + eps);
    return inverse;
}

/// `x(n, m)` less its row's mean, over the row's standard deviation. With `refine`, the rounding error of the mean is
/// measured and taken out, which matters for FP32 values far from 0.
inline Halide::Func layer_normalised(const Halide::Func &x, const Halide::Expr &columns, const Halide::Expr &eps,
                                     bool refine) {
    const Halide::Var n("n"), m("m");
    const Halide::RDom r(0, columns, "r");
    Halide::Func mean("mean"), centred("centred"), drift("drift"), variance("variance"), normalised("normalised");
    mean(m) = strict_float(sum(x(r, m), "values") / columns);
    centred(n, m) = x(n, m) - mean(m);
    drift(m) = refine ? sum(centred(r, m), "deviations") / columns : 0.0F;
    variance(m) = max(sum(centred(r, m) * centred(r, m), "squares") / columns - drift(m) * drift(m), 0.0F);
    normalised(n, m) = (centred(n, m) - drift(m)) / sqrt(variance(m) + eps);
    return normalised;
}

} // namespace sylvite::generators
