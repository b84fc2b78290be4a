#include "generators/formats.h"
#include "generators/variants.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class ScaledMm : public Generator<ScaledMm> {
public:
    GeneratorParam<Variants> variants{"variants", Variants::All, variant_sets};
    GeneratorParam<Scaling> scaling{"scaling", Scaling::rows, scalings};

    Input<Buffer<void, 2>> a{"a"};
    Input<Buffer<uint8_t, 2>> b{"b"};
    Input<Buffer<float, 2>> scale_a{"scale_a"}, scale_b{"scale_b"};
    Input<Buffer<bfloat16_t, 1>> bias{"bias"};
    Input<Buffer<float16_t, 1>> bias_f16{"bias_f16"};
    Input<Buffer<float, 1>> bias_f32{"bias_f32"}, scale_result{"scale_result"};
    Input<int> a_type{"a_type"}, b_type{"b_type"}, out_type{"out_type"}, bias_type{"bias_type"};
    Input<int> scale_a_rows{"scale_a_rows"}, scale_b_rows{"scale_b_rows"};
    Input<bool> has_scale_result{"has_scale_result"}, fast_accum{"fast_accum"};
    Output<Buffer<void, 2>> out{"out"};
    Output<Buffer<float, 1>> amax{"amax"}; // Of one element, or none.

    void generate() {
        const RDom k(0, a.dim(0).extent(), "k");
        product(n, m) += widen(a(k, m), a_type) * scale_at(scale_a, scale_a_rows, k, m, scaling, false) *
                         (widen(b(k, n), b_type) * scale_at(scale_b, scale_b_rows, k, n, scaling, true));
        result(n, m) = product(n, m) + select(bias_type == SYLVITE_BF16, cast<float>(bias(n)),    //
                                              bias_type == SYLVITE_F16, cast<float>(bias_f16(n)), //
                                              bias_type == SYLVITE_F32, bias_f32(n), 0.0F);
        Expr scaled = result(n, m);
        if (out.type().bits() == 8) scaled *= select(has_scale_result, scale_result(0), 1.0F);
        out(n, m) = narrow(scaled, out.type(), out_type);

        const RDom all(0, out.dim(0).extent(), 0, out.dim(1).extent(), "all");
        amax(i) = 0.0F;
        amax(i) = max(amax(i), abs(result(all.x, all.y)));
    }

    void schedule() {
        const Schedule schedule(get_pipeline());
        if (a.type().bits() == 16) {
            schedule_weight_only_matmul(schedule, product);
        } else {
            schedule_fp8_matmul(schedule, product, variants, scaling == Scaling::rows ? Expr(fast_accum) : Expr());
        }
    }

private:
    Var n{"n"}, m{"m"}, i{"i"};
    Func product{"product"}, result{"result"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::ScaledMm, scaled_mm)
