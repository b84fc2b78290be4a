/* Softmax and its kin, for BF16, FP16 and FP32, computed in FP32. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `out` has the shape and type of `x`, and may be `x` itself. A negative `dim` counts from the end. */
sylvite_status sylvite_softmax(const sylvite_tensor *x, int32_t dim, const sylvite_tensor *out,
                               const sylvite_options *options);
sylvite_status sylvite_log_softmax(const sylvite_tensor *x, int32_t dim, const sylvite_tensor *out,
                                   const sylvite_options *options);

/* out[...] = -log_softmax(logits[..., C])[targets[...]], with I64 targets and an FP32 output.
 * A target equal to `ignore_index` gives 0, and any other outside [0, C) gives NaN. */
sylvite_status sylvite_cross_entropy(const sylvite_tensor *logits, const sylvite_tensor *targets, int64_t ignore_index,
                                     const sylvite_tensor *out, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
