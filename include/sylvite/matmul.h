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

/* The same product for each of `count` batches that lie anywhere.
 *
 * Each tensor describes one matrix, but its `data` is an array of `count` pointers, one to each batch's. On the
 * device the arrays are read as the work runs, so they can't be checked: every matrix must start on a multiple of 16
 * bytes, and no output may overlap another matrix. */
sylvite_status sylvite_matmul_pointers(int64_t count, const sylvite_tensor *a, const sylvite_tensor *b,
                                       const sylvite_tensor *out, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
