// What gated_linear and gated_linear_quantize share, since they have one generator.
#pragma once
#include <sylvite/gated_linear.h>

#include "runtime/ops/fp8_scales.h"
#include "runtime/ops/layer.h"

#include <array>

namespace sylvite::runtime {

/// A call's checked arguments. The types of `x`, `gate` and `out` are for the caller to check.
struct GatedLayer {
    explicit GatedLayer(const sylvite_gated_linear_args &given)
        : args(given), x(checked_tensor("x", args.x)), gate(checked_tensor("gate", args.gate)),
          up(checked_tensor("up", args.up)), out(checked_tensor("out", args.out)) {}

    [[nodiscard]] bool is_scaled() const { return sylvite_type_bytes(gate.type) == 1; }

    /// Checks the rest, and runs the pipeline that `choose(scale_x, scale_gate)` gives.
    template <class Choose>
    void run(const Choose &choose, sylvite_type bias_type, const Tensor *out_scales,
             const sylvite_options *options) const {
        require(is_scaled() || (args.scale_x == nullptr && args.scale_gate == nullptr),
                args.scale_x != nullptr ? "scale_x" : "scale_gate", " is given, but gate.type is ", TypeName{gate.type},
                "; scales need FP8 weights");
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
        const sylvite_pipeline &pipeline = choose(scale_x, scale_gate);

        const bool takes_bits = is_scaled() && out_scales == nullptr, has_bias = args.gate_bias != nullptr;
        const auto stored = [&](const Tensor &tensor) { return takes_bits ? as_bits(tensor) : tensor; };
        const Tensor gate_bias = stored(checked_bias("gate_bias", args.gate_bias, out, bias_type)),
                     up_bias = stored(checked_bias("up_bias", args.up_bias, out, bias_type)),
                     out_rows = stored(as_rows("out", out));
        if (out_scales != nullptr && element_count(out) == 0) return; // The pipelines clamp to the last column.
        const std::array<const void *, 18> arguments = {&x_rows,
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
                                                        &out_rows,
                                                        out_scales};
        run_pipeline(pipeline, arguments.data(), options);
    }

    const sylvite_gated_linear_args &args;
    const Tensor x, gate, up, out;
};

} // namespace sylvite::runtime
