/* The cross-entropy of a linear layer's logits, which are never stored. See docs/loss.md. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* logits[..., N] = x[..., K] weight[N, K]'
 * lse[...] = log(sum(exp(logits)))
 * out[...] = lse - logits[targets[...]]
 *
 * `x` and `weight` are both BF16 or both FP16, `targets` is I64, and `out` and `lse` are FP32. `lse` may be NULL.
 * A target equal to `ignore_index` gives a loss of 0, and any other outside [0, N) gives NaN. Leading dimensions must
 * be evenly spaced rows. */
sylvite_status sylvite_linear_cross_entropy(const sylvite_tensor *x, const sylvite_tensor *weight,
                                            const sylvite_tensor *targets, int64_t ignore_index,
                                            const sylvite_tensor *out, const sylvite_tensor *lse,
                                            const sylvite_options *options);

/* out[..., n] = (exp(logits[..., n] - lse[...]) - (n == targets[...])) * upstream[...]
 *
 * The gradient of those losses with respect to the logits. `upstream` is FP32, and `out` has the type of `x`. A row
 * whose `upstream` is 0 gives zeros. A target outside [0, N) matches no column, so `weight` may hold only some of the
 * classes, if `targets` count from the first of those. */
sylvite_status sylvite_logit_gradients(const sylvite_tensor *x, const sylvite_tensor *weight,
                                       const sylvite_tensor *targets, const sylvite_tensor *lse,
                                       const sylvite_tensor *upstream, const sylvite_tensor *out,
                                       const sylvite_options *options);

#ifdef __cplusplus
}
#endif
