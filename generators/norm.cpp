#include "generators/formats.h"
#include "generators/normalise.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Norm : public Generator<Norm> {
public:
    GeneratorParam<bool> centred{"centred", false}, adds_residual{"adds_residual", false};
    GeneratorParam<Type> type_of_x{"type_of_x", Float(32)}; // configure() may not ask x itself.

    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<void, 1>> weight{"weight"}, bias{"bias"};
    Input<int> type{"type"};
    Input<bool> has_weight{"has_weight"}, has_bias{"has_bias"};
    Input<float> eps{"eps"};
    Output<Buffer<void, 2>> out{"out"};

    void configure() {
        if (!adds_residual) return;
        residual = add_input<Buffer<>>("residual", type_of_x, 2);
        residual_out = add_output<Buffer<>>("residual_out", type_of_x, 2); // It may be empty.
    }

    void generate() {
        Func stream("stream"), value("value");
        stream(n, m) =
            adds_residual ? narrow(widen(x(n, m), type) + widen((*residual)(n, m), type), x.type(), type) : x(n, m);
        if (adds_residual) (*residual_out)(n, m) = stream(n, m);
        value(n, m) = widen(stream(n, m), type);

        const Expr columns = x.dim(0).extent();
        const Expr normalised = centred ? layer_normalised(value, columns, eps, x.type().bits() == 32)(n, m)
                                        : value(n, m) * inverse_rms(value, columns, eps)(m);
        const Expr weighted = select(has_weight, normalised * widen(weight(n), type), normalised);
        out(n, m) = narrow(select(has_bias, weighted + widen(bias(n), type), weighted), out.type(), type);

        // The CPU writes one output after the other, and the first may overwrite an input.
        if (adds_residual && !get_target().has_gpu_feature()) stream.compute_root();
    }

    void schedule() {
        std::vector<Func> outputs = {out};
        if (adds_residual) outputs.push_back(*residual_out);
        schedule_rows(Schedule(get_pipeline()), outputs,
                      usual_cases(x.type(), type, has_weight && (centred ? Expr(has_bias) : !has_bias)));
    }

private:
    Input<Buffer<>> *residual = nullptr;
    Output<Buffer<>> *residual_out = nullptr;
    Var n{"n"}, m{"m"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Norm, norm)
