#include "generators/activations.h"
#include "generators/four_bit.h"

#include <sylvite/hand_schedules.h>

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class Linear4Bit : public Generator<Linear4Bit> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<uint8_t, 2>> codes{"codes"}, zeros{"zeros"};
    Input<Buffer<void, 2>> scales{"scales"};
    Input<Buffer<void, 1>> bias{"bias"};
    Input<Buffer<void, 2>> residual{"residual"};
    Input<int> group_shift{"group_shift"}, activation{"activation"};
    Input<bool> has_zeros{"has_zeros"}, has_bias{"has_bias"}, has_residual{"has_residual"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        const RDom k(0, x.dim(0).extent(), "k");
        product(n, m) += cast<float>(x(k, m)) * Grouping{group_shift, has_zeros}.decode(codes, scales, zeros, k, n);
        biased(n, m) = product(n, m) + select(has_bias, cast<float>(bias(n)), 0.0F);
        activated(n, m) = activate(activation, biased(n, m));
        out(n, m) =
            cast(out.type(), select(has_residual, activated(n, m) + cast<float>(residual(n, m)), activated(n, m)));
    }

    void schedule() { schedule_decoded_matmul(Schedule(get_pipeline()), out); }

private:
    Var n{"n"}, m{"m"};
    Func product{"product"}, biased{"biased"}, activated{"activated"};
};

class GatedLinear4Bit : public Generator<GatedLinear4Bit> {
public:
    Input<Buffer<void, 2>> x{"x"};
    Input<Buffer<uint8_t, 2>> gate_codes{"gate_codes"}, gate_zeros{"gate_zeros"};
    Input<Buffer<uint8_t, 2>> up_codes{"up_codes"}, up_zeros{"up_zeros"};
    Input<Buffer<void, 2>> gate_scales{"gate_scales"}, up_scales{"up_scales"};
    Input<Buffer<void, 1>> gate_bias{"gate_bias"}, up_bias{"up_bias"};
    Input<int> group_shift{"group_shift"}, activation{"activation"};
    Input<bool> has_zeros{"has_zeros"}, has_bias{"has_bias"};
    Output<Buffer<void, 2>> out{"out"};

    void generate() {
        const RDom k(0, x.dim(0).extent(), "k");
        const auto project = [&](Func &product, auto &codes, auto &scales, auto &zeros, auto &bias) {
            product(n, m) += cast<float>(x(k, m)) * Grouping{group_shift, has_zeros}.decode(codes, scales, zeros, k, n);
            return product(n, m) + select(has_bias, cast<float>(bias(n)), 0.0F);
        };
        opening(n, m) = activate(activation, project(gate_product, gate_codes, gate_scales, gate_zeros, gate_bias));
        out(n, m) = cast(out.type(), opening(n, m) * project(up_product, up_codes, up_scales, up_zeros, up_bias));
    }

    void schedule() { schedule_decoded_matmul(Schedule(get_pipeline()), out); }

private:
    Var n{"n"}, m{"m"};
    Func gate_product{"gate_product"}, up_product{"up_product"}, opening{"opening"};
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::Linear4Bit, linear_4bit)
HALIDE_REGISTER_GENERATOR(sylvite::generators::GatedLinear4Bit, gated_linear_4bit)
