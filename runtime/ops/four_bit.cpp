#include <sylvite/four_bit.h>

#include "runtime/ops/four_bit_weight.h"
#include "runtime/ops/layer.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList four_bit_pipelines;

namespace {

constexpr FourBitNames of_weight{"weight", "weight.codes", "weight.scales", "weight.zeros", "weight.group_size"},
    of_gate{"gate", "gate.codes", "gate.scales", "gate.zeros", "gate.group_size"},
    of_up{"up", "up.codes", "up.scales", "up.zeros", "up.group_size"},
    of_out{"out", "out.codes", "out.scales", "out.zeros", "out.group_size"};

void check_4bit_layer(const Tensor &x, const CheckedFourBits &weight, sylvite_activation activation,
                      const Tensor &out) {
    weight.require_type_of(x);
    require_type("out", out, {x.type}, ", as x's is");
    check_layer(x, "weight", absent(x.type, x.memory, {weight.rows(), from_end(x, 1)}), activation, out);
}

} // namespace

extern "C" sylvite_status sylvite_linear_4bit(const sylvite_tensor *given_x, const sylvite_4bit_weight *given_weight,
                                              const sylvite_tensor *given_bias, sylvite_activation activation,
                                              const sylvite_tensor *given_residual, const sylvite_tensor *given_out,
                                              const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x), out = checked_tensor("out", given_out), x_rows = as_rows("x", x);
        const CheckedFourBits weight(of_weight, given_weight, from_end(x, 1));
        check_4bit_layer(x, weight, activation, out);

        const bool has_bias = given_bias != nullptr, has_residual = given_residual != nullptr;
        const Tensor bias = checked_bias("bias", given_bias, out), residual = checked_residual(given_residual, out),
                     out_rows = as_rows("out", out);
        const int32_t group_shift = weight.group_shift();
        constexpr int residual_index = 5;
        const std::array<const void *, 12> arguments = {
            &x_rows,      &weight.codes, &weight.zeros,     &weight.scales, &bias,         &residual,
            &group_shift, &activation,   &weight.has_zeros, &has_bias,      &has_residual, &out_rows};
        run_pipeline(find_pipeline(four_bit_pipelines, {"linear_4bit", weight.format(), sylvite_type_name(x.type)}),
                     arguments.data(), options, {residual_index});
    });
}

extern "C" sylvite_status sylvite_gated_linear_4bit(const sylvite_tensor *given_x,
                                                    const sylvite_4bit_weight *given_gate,
                                                    const sylvite_4bit_weight *given_up,
                                                    const sylvite_tensor *given_gate_bias,
                                                    const sylvite_tensor *given_up_bias, sylvite_activation activation,
                                                    const sylvite_tensor *given_out, const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x), out = checked_tensor("out", given_out), x_rows = as_rows("x", x);
        const CheckedFourBits gate(of_gate, given_gate, from_end(x, 1)), up(of_up, given_up, from_end(x, 1));
        check_4bit_layer(x, gate, activation, out);
        require_shape(of_up.codes, up.codes, shape_of(gate.codes), ", as the gate's is");
        require_type(of_up.scales, up.scales, {gate.scales.type}, ", as the gate's is");
        require(up.group_size == gate.group_size, "up.group_size is ", given_up->group_size, ", but must be ",
                given_gate->group_size, ", as the gate's is");
        require_together(of_gate.zeros, given_gate->zeros, of_up.zeros, given_up->zeros);
        require_together("gate_bias", given_gate_bias, "up_bias", given_up_bias);

        const bool has_bias = given_gate_bias != nullptr;
        const Tensor gate_bias = checked_bias("gate_bias", given_gate_bias, out),
                     up_bias = checked_bias("up_bias", given_up_bias, out), out_rows = as_rows("out", out);
        const int32_t group_shift = gate.group_shift();
        const std::array<const void *, 14> arguments = {
            &x_rows,    &gate.codes, &gate.zeros,  &up.codes,   &up.zeros,       &gate.scales, &up.scales,
            &gate_bias, &up_bias,    &group_shift, &activation, &gate.has_zeros, &has_bias,    &out_rows};
        run_pipeline(find_pipeline(four_bit_pipelines, {"gated_linear_4bit", gate.format(), sylvite_type_name(x.type)}),
                     arguments.data(), options);
    });
}

extern "C" sylvite_status sylvite_quantize_4bit(const sylvite_tensor *given_x, const sylvite_4bit_weight *given_out,
                                                const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor x = checked_tensor("x", given_x);
        require_type("x", x, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
        require_rank("x", x, 2, 2);
        const CheckedFourBits out(of_out, given_out, x.shape[1]);
        require_shape(of_out.codes, out.codes, {x.shape[0], out.codes.shape[1]}, ", with a row for each of x's");
        if (element_count(x) == 0) return; // The pipelines clamp to x's last column.

        const Tensor x_bits = as_bits(x), scales = as_bits(out.scales);
        const auto group_size = static_cast<int32_t>(out.group_size);
        const std::array<const void *, 7> arguments = {&x_bits,    &x.type, &out.scales.type, &group_size,
                                                       &out.codes, &scales, &out.zeros};
        run_pipeline(find_pipeline(four_bit_pipelines,
                                   {"quantize_4bit", out.has_zeros ? "zeros" : out.format(), width_name(x.type)}),
                     arguments.data(), options);
    });
}

} // namespace sylvite::runtime
