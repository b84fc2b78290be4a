#include "runtime/ops/gated_layer.h"

namespace sylvite::runtime {

extern const PipelineList gated_linear_pipelines;

extern "C" sylvite_status sylvite_gated_linear(const sylvite_gated_linear_args *args, const sylvite_options *options) {
    return guarded(__func__, [&] {
        const GatedLayer layer(checked_struct("args", args));
        const Tensor &x = layer.x, &gate = layer.gate, &out = layer.out;
        require_type("gate", gate, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_E4M3, SYLVITE_E5M2});
        if (layer.is_scaled()) {
            require_type("x", x, {SYLVITE_E4M3, SYLVITE_E5M2, SYLVITE_BF16}, ", since the weights are FP8");
            require_type("out", out, {SYLVITE_BF16, SYLVITE_F16});
        } else {
            require_type("x", x, {gate.type}, ", as gate's is");
            require_type("out", out, {gate.type}, ", as gate's is");
        }

        const auto choose = [&](const Scales &scale_x, const Scales &scale_gate) -> const sylvite_pipeline & {
            const bool is_x_fp8 = sylvite_type_bytes(x.type) == 1;
            const char *type = sylvite_type_name(x.type);
            return find_pipeline(gated_linear_pipelines,
                                 {"gated_linear", is_x_fp8 ? "fp8" : type,
                                  layer.is_scaled() ? scaling_name(scale_x, scale_gate, !is_x_fp8) : type});
        };
        layer.run(choose, out.type, nullptr, options);
    });
}

} // namespace sylvite::runtime
