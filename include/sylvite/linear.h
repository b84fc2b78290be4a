/* Linear layers, in one kernel. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sylvite_activation;
enum { SYLVITE_IDENTITY = 0, SYLVITE_RELU, SYLVITE_GELU, SYLVITE_GELU_TANH, SYLVITE_SILU };

/* out[..., N] = activation(x[..., K] weight[N, K]' + bias[N]) + residual[..., N]
 *
 * `x` and `weight` are both BF16 or both FP16. `out` has their type or is FP32; `bias` and `residual` have `out`'s
 * type, and may be NULL. `residual` may be `out` itself. Leading dimensions must be evenly spaced rows. */
sylvite_status sylvite_linear(const sylvite_tensor *x, const sylvite_tensor *weight, const sylvite_tensor *bias,
                              sylvite_activation activation, const sylvite_tensor *residual, const sylvite_tensor *out,
                              const sylvite_options *options);

#ifdef __cplusplus
}
#endif
