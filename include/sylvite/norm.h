/* Normalisation along the last dimension, computed in FP32. A row whose squares sum to more than FP32 holds, about
 * 3.4e38, is normalised to zeros; see docs/numerics.md. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All tensors have one type: BF16, FP16 or FP32. But `weight` and `bias` may each be FP32 in any case.
 * An output may be `x` or `residual` itself. */
typedef struct sylvite_norm_args {
    size_t struct_size;
    const sylvite_tensor *x, *out; /* [..., N] */
    /* The other tensors may be NULL. */
    const sylvite_tensor *weight, *bias; /* [N] */
    const sylvite_tensor *residual;      /* [..., N]: added to x, and rounded to its type, before it is normalised. */
    const sylvite_tensor *residual_out;  /* [..., N]: receives that sum. */
    float eps;
} sylvite_norm_args;

/* out = x / sqrt(mean(x^2) + eps) * weight + bias */
sylvite_status sylvite_rms_norm(const sylvite_norm_args *args, const sylvite_options *options);
/* out = (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias */
sylvite_status sylvite_layer_norm(const sylvite_norm_args *args, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
