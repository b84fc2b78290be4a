/* A gated projection whose result is scaled FP8, ready for the next product. See docs/fp8.md. */
#pragma once
#include <sylvite/gated_linear.h>

#ifdef __cplusplus
extern "C" {
#endif

/* sylvite_quantize, by 1x128 block, of the FP32 result of sylvite_gated_linear.
 *
 * `args->out` takes the values, and is e4m3 or e5m2. `scales` has the shape that sylvite_scales_for gives, with any
 * strides. The operands are all BF16 or all FP8, and biases are BF16. The weights' scales are by tensor or by 128x128
 * block, and `fast_accum` has no effect. */
sylvite_status sylvite_gated_linear_quantize(const sylvite_gated_linear_args *args, const sylvite_tensor *scales,
                                             const sylvite_options *options);

#ifdef __cplusplus
}
#endif
