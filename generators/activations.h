#pragma once
#include <Halide.h>
#include <sylvite/linear.h>

namespace sylvite::generators {

/// `which` is a sylvite_activation.
inline Halide::Expr activate(const Halide::Expr &which, const Halide::Expr &x) {
    using namespace Halide; // NOLINT(google-build-using-namespace)
    const auto times_sigmoid = [&](const Expr &of) { return x / (1.0F + exp(-of)); };
    // (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and keeps its precision for negative u.
    const Expr twice_u = x * (1.5957691216F + 0.0713548163F * (x * x));
    return select(which == SYLVITE_RELU, max(x, 0.0F),                                //
                  which == SYLVITE_GELU, 0.5F * x * (1.0F + erf(x * 0.70710678119F)), //
                  which == SYLVITE_GELU_TANH, times_sigmoid(twice_u),                 //
                  which == SYLVITE_SILU, times_sigmoid(x),                            //
                  x);
}

} // namespace sylvite::generators
