#include "generators/formats.h"
#include "generators/normalise.h"
#include "generators/residual.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Norm : public Generator<Norm> {
public:
    GeneratorParam<bool> centred{"centred", false}, adds_residual{"adds_residual", false};
    GeneratorParam<Type> type_of_x{"type_of_x", Float(32)}; // configure() may not ask x itself.

    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<void, 1>> weight{"weight"}, bias{"bias"};
    Input<Buffer<float, 1>> weight_f32{"weight_f32"}, bias_f32{"bias_f32"};
    Input<int> type{"type"}, rows_type{"rows_type"};
    Input<bool> has_weight{"has_weight"}, has_bias{"has_bias"};
    Input<bool> weight_is_f32{"weight_is_f32"}, bias_is_f32{"bias_is_f32"};
    Input<float> eps{"eps"};
    Output<Buffer<void, 2>> out{"out"};

    void configure() {
        if (adds_residual) residual.declare(*this, type_of_x);
    }

    void generate() {
        const RowFormats formats{type, rows_type};
        const Expr format = formats.rows();
        Func value("value");
        value(n, m) = widen(adds_residual ? residual.added_to(x, format, get_target())(n, m) : x(n, m), format);

        const Expr columns = x.dim(0).extent();
        const Expr normalised = centred ? layer_normalised(value, columns, eps, x.type().bits() == 32)(n, m)
                                        : value(n, m) * inverse_rms(value, columns, eps)(m);
        const Expr gain = formats.vector(weight(n), weight_f32(n), weight_is_f32);
        const Expr shift = formats.vector(bias(n), bias_f32(n), bias_is_f32);
        const Expr weighted = select(has_weight, normalised * gain, normalised);
        out(n, m) = narrow(select(has_bias, weighted + shift, weighted), out.type(), format);
    }

    void schedule() {
        schedule_rows(Schedule(get_pipeline()), residual.with_output({out}),
                      usual_cases(x.type(), type, has_weight && (centred ? Expr(has_bias) : !has_bias)));
    }

private:
    Residual residual;
    Var n{"n"}, m{"m"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Norm, norm)
