/* Sums and extremes, computed in FP32. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sylvite_reduction;
enum { SYLVITE_SUM = 1, SYLVITE_MEAN, SYLVITE_MAX, SYLVITE_MIN, SYLVITE_AMAX /* The largest magnitude. */ };

enum { SYLVITE_ALL_DIMS = INT32_MIN };

/* Reduces `x` along `dim`, which counts from the end if negative, or along all its dimensions.
 *
 * `x` is BF16, FP16, FP32 or FP8, and `out` BF16, FP16 or FP32. `out` has the shape of `x`, with the reduced
 * dimensions left out or of size 1. */
sylvite_status sylvite_reduce(const sylvite_tensor *x, sylvite_reduction reduction, int32_t dim,
                              const sylvite_tensor *out, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
