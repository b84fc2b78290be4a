#include "generators/activations.h"
#include "generators/formats.h"
#include "generators/variants.h"

namespace sylvite::generators {

using namespace Halide; // NOLINT(google-build-using-namespace)

class GatedLinear : public Generator<GatedLinear> {
public:
    GeneratorParam<Variants> variants{"variants", Variants::All, variant_sets};
    GeneratorParam<Scaling> scaling{"scaling", Scaling::rows, scalings};
    GeneratorParam<bool> quantizes{"quantizes", false}; // To FP8, with a scale for each 1x128 block.

    Input<Buffer<void, 2>> x{"x"}, gate{"gate"}, up{"up"};
    Input<Buffer<void, 1>> gate_bias{"gate_bias"}, up_bias{"up_bias"};
    Input<Buffer<float, 2>> scale_x{"scale_x"}, scale_gate{"scale_gate"}, scale_up{"scale_up"};
    Input<int> x_type{"x_type"}, weight_type{"weight_type"}, out_type{"out_type"}, activation{"activation"};
    Input<int> scale_x_rows{"scale_x_rows"}, scale_weight_rows{"scale_weight_rows"};
    Input<bool> has_bias{"has_bias"}, fast_accum{"fast_accum"};
    Output<Buffer<void, 2>> out{"out"};

    void configure() {
        if (quantizes) out_scales = add_output<Buffer<float, 2>>("scales");
    }

    void generate() {
        const RDom k(0, x.dim(0).extent(), "k");
        const auto project = [&](Func &product, auto &weight, auto &scales, auto &bias) {
            Expr term = widen(x(k, m), x_type) * widen(weight(k, n), weight_type);
            if (is_scaled())
                term *= scale_at(scale_x, scale_x_rows, k, m, scaling, false) *
                        scale_at(scales, scale_weight_rows, k, n, scaling, true);
            product(n, m) += term;
            return product(n, m) + select(has_bias, widen(bias(n), out_type), 0.0F);
        };
        opening(n, m) = activate(activation, project(gate_product, gate, scale_gate, gate_bias));
        value(n, m) = opening(n, m) * project(up_product, up, scale_up, up_bias);
        if (quantizes) {
            const RDom run(0, 128, "run");
            const Expr last = gate.dim(1).extent() - 1;
            (*out_scales)(n, m) = fp8_scale(maximum(abs(value(min(n * 128 + run, last), m))), out_type);
        }
        out(n, m) = narrow(quantizes ? value(n, m) / (*out_scales)(n / 128, m) : value(n, m), out.type(), out_type);
    }

    void schedule() {
        const Schedule schedule(get_pipeline());
        if (quantizes) return schedule_quantizing(schedule);
        std::vector<Expr> cases;
        if (variants == Variants::All) cases = {activation == SYLVITE_SILU};
        if (!is_scaled()) {
            cases.insert(cases.end(), {activation == SYLVITE_GELU, activation == SYLVITE_GELU_TANH});
            schedule_matmul(schedule, out, variants, cases);
        } else if (x.type().bits() == 16) {
            schedule_weight_only_matmul(schedule, out);
        } else {
            schedule_fp8_matmul(schedule, out, variants, scaling == Scaling::rows ? Expr(fast_accum) : Expr(), cases);
        }
    }

private:
    /// A tile must hold a whole block of each of the two sums.
    void schedule_quantizing(Schedule schedule) {
        const int k = is_scaled() ? 128 : 64;
        const auto hopper = [&] { return schedule.on(Sm::Hopper).tensor_cores(out).if_legal(); };
        const auto large = [&] { return hopper().tile(128, 256, k).cluster_up_to(2, 1); };
        const Expr is_usual = activation == SYLVITE_SILU && out_type == SYLVITE_E4M3;
        large().when(is_usual);
        large();
        if (!is_scaled()) {
            // The epilogue is long, and these hide it.
            const auto alternating = [&] { return hopper().tile(64, 256, k).cluster(2, 1).ping_pong(); };
            alternating().when(is_usual);
            alternating();
        }
        hopper().tile(64, 256, k).swap_operands().split_k(8);
        hopper().tile(16, 256, k).swap_operands().split_k(64);
        schedule.on(Sm::Ampere).tensor_cores(out).tile(is_scaled() ? 32 : 64, 256, k / 2).warps(1, 8).split_k(16);
    }

    [[nodiscard]] bool is_scaled() const { return gate.type().bits() == 8; }

    Var n{"n"}, m{"m"};
    Func gate_product{"gate_product"}, up_product{"up_product"}, opening{"opening"}, value{"value"};
    Output<Buffer<float, 2>> *out_scales = nullptr;
};

} // namespace sylvite::generators

HALIDE_REGISTER_GENERATOR(sylvite::generators::GatedLinear, gated_linear)
