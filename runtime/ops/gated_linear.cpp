#include <sylvite/gated_linear.h>

#include "runtime/ops/fp8_scales.h"
#include "runtime/ops/layer.h"

#include <array>

namespace sylvite::runtime {

extern const PipelineList gated_linear_pipelines;

namespace {

void require_together(const char *gate_name, const sylvite_tensor *of_gate, const char *up_name,
                      const sylvite_tensor *of_up) {
    require((of_gate == nullptr) == (of_up == nullptr), of_gate == nullptr ? gate_name : up_name,
            " is NULL, but is required, since ", of_gate == nullptr ? up_name : gate_name, " is given");
    if (of_gate == nullptr) return;
    const Tensor first = checked_tensor(gate_name, of_gate);
    require_shape(up_name, checked_tensor(up_name, of_up), shape_of(first), ", as the gate's is");
}

void check_types(const sylvite_gated_linear_args &args, const Tensor &x, const Tensor &gate, const Tensor &out) {
    require_type("gate", gate, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_E4M3, SYLVITE_E5M2});
    if (sylvite_type_bytes(gate.type) == 1) {
        require_type("x", x, {SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_BF16}, ", since the weights are FP8");
        require_type("out", out, {SYLVITE_BF16, SYLVITE_F16});
        return;
    }
    require_type("x", x, {gate.type}, ", as gate's is");
    require_type("out", out, {gate.type}, ", as gate's is");
    require(args.scale_x == nullptr && args.scale_gate == nullptr, args.scale_x != nullptr ? "scale_x" : "scale_gate",
            " is given, but gate.type is ", TypeName{gate.type}, "; scales need FP8 weights");
}

void gated_linear(const sylvite_gated_linear_args &args, const sylvite_options *options) {
    const Tensor x = checked_tensor("x", args.x), gate = checked_tensor("gate", args.gate),
                 up = checked_tensor("up", args.up), out = checked_tensor("out", args.out);
    check_types(args, x, gate, out);
    check_layer(x, "gate", gate, args.activation, out);
    require_type("up", up, {gate.type}, ", as gate's is");
    require_shape("up", up, shape_of(gate), ", as gate's is");
    require_together("gate_bias", args.gate_bias, "up_bias", args.up_bias);
    require_together("scale_gate", args.scale_gate, "scale_up", args.scale_up);

    const Tensor x_rows = as_rows("x", x);
    const int64_t m = x_rows.shape[0], n = gate.shape[0], k = gate.shape[1];
    const Scales scale_x = checked_scales("scale_x", args.scale_x, m, k, false, x.memory),
                 scale_gate = checked_scales("scale_gate", args.scale_gate, n, k, false, x.memory),
                 scale_up = checked_scales("scale_up", args.scale_up, n, k, false, x.memory);
    const bool is_scaled = sylvite_type_bytes(gate.type) == 1, is_x_fp8 = sylvite_type_bytes(x.type) == 1;
    const sylvite_pipeline &pipeline = find_pipeline(
        gated_linear_pipelines, {"gated_linear", is_x_fp8 ? "fp8" : sylvite_type_name(x.type),
                                 is_scaled ? scaling_name(scale_x, scale_gate, !is_x_fp8) : sylvite_type_name(x.type)});

    const auto stored = [&](const Tensor &tensor) { return is_scaled ? as_bits(tensor) : tensor; };
    const Tensor gate_bias = stored(checked_bias("gate_bias", args.gate_bias, out)),
                 up_bias = stored(checked_bias("up_bias", args.up_bias, out)), out_rows = stored(as_rows("out", out));
    const bool has_bias = args.gate_bias != nullptr;
    const std::array<const void *, 17> arguments = {&x_rows,
                                                    &gate,
                                                    &up,
                                                    &gate_bias,
                                                    &up_bias,
                                                    &scale_x.values,
                                                    &scale_gate.values,
                                                    &scale_up.values,
                                                    &x.type,
                                                    &gate.type,
                                                    &out.type,
                                                    &args.activation,
                                                    &scale_x.rows,
                                                    &scale_gate.rows,
                                                    &has_bias,
                                                    &args.fast_accum,
                                                    &out_rows};
    run_pipeline(pipeline, arguments.data(), options);
}

} // namespace

extern "C" sylvite_status sylvite_gated_linear(const sylvite_gated_linear_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] { gated_linear(checked_struct("args", args), options); });
}

} // namespace sylvite::runtime
