/* Linear layers whose weights have 4 bits, and the conversion to those. See docs/four_bit.md. */
#pragma once
#include <sylvite/linear.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A matrix [N, K]. The type of its scales says which format it has:
 *     BF16 or FP16, for int4:  weight = (code - zero) * scale, rounded to that type
 *     U8, for MXFP4:           weight = the e2m1 value of code * 2^(scale - 127), or NaN for a scale of 255
 * Each group of a row has a scale, and the last group may be partial. Divisions below round up. */
typedef struct sylvite_4bit_weight {
    size_t struct_size;
    const sylvite_tensor *codes;  /* U8 [N, K / 2]. A byte's low 4 bits come first. */
    const sylvite_tensor *scales; /* [N, K / group_size] */
    const sylvite_tensor *zeros;  /* For int4: U8, shaped as `scales`, whose low 4 bits count. NULL means 8. */
    int64_t group_size;           /* For MXFP4, 32. For int4, a power of two from 32, or else at least K. */
} sylvite_4bit_weight;

/* As sylvite_linear. `x` has the type of int4's scales, or is BF16 for MXFP4. `bias`, `residual` and `out` have its
 * type. */
sylvite_status sylvite_linear_4bit(const sylvite_tensor *x, const sylvite_4bit_weight *weight,
                                   const sylvite_tensor *bias, sylvite_activation activation,
                                   const sylvite_tensor *residual, const sylvite_tensor *out,
                                   const sylvite_options *options);

/* out = activation(x gate' + gate_bias) * (x up' + up_bias), with types as above.
 * The weights agree in format, shape and groups. Both have zeros or neither has, and so for the biases. */
sylvite_status sylvite_gated_linear_4bit(const sylvite_tensor *x, const sylvite_4bit_weight *gate,
                                         const sylvite_4bit_weight *up, const sylvite_tensor *gate_bias,
                                         const sylvite_tensor *up_bias, sylvite_activation activation,
                                         const sylvite_tensor *out, const sylvite_options *options);

/* Writes the tensors of `out`, by rounding `x` to nearest. `x` is [N, K], in BF16, FP16 or FP32.
 * int4's groups are symmetric about 0, unless `out` has zeros. */
sylvite_status sylvite_quantize_4bit(const sylvite_tensor *x, const sylvite_4bit_weight *out,
                                     const sylvite_options *options);

#ifdef __cplusplus
}
#endif
