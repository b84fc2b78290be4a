/* Matrix products of BF16 or FP16 operands, summed in FP32. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* out[..., M, N] = a[..., M, K] b[..., K, N]
 *
 * There may be two batch dimensions; an operand's missing ones, and those of size 1, are broadcast.
 * `out` is BF16, FP16 or FP32. `options` may be NULL. */
sylvite_status sylvite_matmul(const sylvite_tensor *a, const sylvite_tensor *b, const sylvite_tensor *out,
                              const sylvite_options *options);

#ifdef __cplusplus
}
#endif
