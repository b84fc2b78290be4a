/* The gated projection of SwiGLU and GeGLU, in one kernel. */
#pragma once
#include <sylvite/linear.h>

#ifdef __cplusplus
extern "C" {
#endif

/* out = activation(x gate' + gate_bias) * (x up' + up_bias)
 *
 * The operands and the output are all BF16, or all FP16. Or else the weights are FP8, `x` is FP8 or BF16, and the
 * output is BF16 or FP16. With M rows of `x`, and M', N' and K' for M, N and K over 128, rounded up:
 *     scale_x:              one element, [M] or [M, 1], [M, K'], [M', K']
 *     scale_gate, scale_up: one element, [N] or [N, 1], [N, K'], [N', K'] */
typedef struct sylvite_gated_linear_args {
    size_t struct_size;
    const sylvite_tensor *x;         /* [..., K]. Leading dimensions must be evenly spaced rows. */
    const sylvite_tensor *gate, *up; /* [N, K], of one type. They may be the halves of one array. */
    const sylvite_tensor *out;       /* [..., N] */
    sylvite_activation activation;   /* SYLVITE_SILU for SwiGLU; SYLVITE_GELU or SYLVITE_GELU_TANH for GeGLU. */
    bool fast_accum;                 /* As in sylvite_scaled_mm. */
    /* The rest may be NULL. Each pair is given together, in one shape. */
    const sylvite_tensor *gate_bias, *up_bias;   /* [N], of the output's type. */
    const sylvite_tensor *scale_x;               /* FP32, with FP8 weights only. */
    const sylvite_tensor *scale_gate, *scale_up; /* Likewise. */
} sylvite_gated_linear_args;

sylvite_status sylvite_gated_linear(const sylvite_gated_linear_args *args, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
