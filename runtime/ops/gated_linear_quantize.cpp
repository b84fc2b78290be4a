#include <sylvite/gated_linear_quantize.h>

#include "runtime/ops/gated_layer.h"

namespace sylvite::runtime {

extern const PipelineList gated_linear_quantize_pipelines;

extern "C" sylvite_status sylvite_gated_linear_quantize(const sylvite_gated_linear_args *args,
                                                        const sylvite_tensor *given_scales,
                                                        const sylvite_options *options) {
    return guarded(__func__, [&] {
        const GatedLayer layer(checked_struct("args", args));
        require_type("gate", layer.gate, {SYLVITE_BF16, SYLVITE_E4M3, SYLVITE_E5M2});
        if (layer.is_scaled()) {
            require_type("x", layer.x, {SYLVITE_E4M3, SYLVITE_E5M2}, ", since the weights are FP8");
        } else {
            require_type("x", layer.x, {SYLVITE_BF16}, ", as gate's is");
        }
        require_type("out", layer.out, {SYLVITE_E4M3, SYLVITE_E5M2});
        const Tensor scales = checked_tensor("scales", given_scales), out_rows = as_rows("out", layer.out);
        require_type("scales", scales, {SYLVITE_F32});
        require_shape("scales", scales, {out_rows.shape[0], scale_blocks(out_rows.shape[1])},
                      ", one for each 1x128 block of out");

        const auto choose = [&](const Scales &, const Scales &scale_gate) -> const sylvite_pipeline & {
            if (scale_gate.varies_by_row)
                require(false, "scale_gate.shape is ", Shape{shape_of(*args->scale_gate)},
                        ", but for an FP8 output the weights' scales must be by tensor or by 128x128 block");
            return find_pipeline(gated_linear_quantize_pipelines,
                                 {"gated_linear_quantize", layer.is_scaled() ? "fp8" : "bf16"});
        };
        layer.run(choose, SYLVITE_BF16, &scales, options);
    });
}

} // namespace sylvite::runtime
