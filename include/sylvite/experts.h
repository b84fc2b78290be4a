/* A mixture-of-experts layer. See docs/experts.md.
 *
 * For each token t, and each of its experts e = ids[t, j]:
 *     gate, up = gate_up[e] x[t] + gate_up_bias[e]
 *     out[t] += weights[t, j] * (down[e] (activation(gate) * up) + down_bias[e])
 * An id outside [0, E), or a weight of 0, adds nothing. */
#pragma once
#include <sylvite/linear.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sylvite_experts_args {
    size_t struct_size;
    const sylvite_tensor *x;       /* [tokens, H], BF16 or FP16. */
    const sylvite_tensor *gate_up; /* [E, 2 I, H]. The gate's rows come first, unless `interleaved`. */
    const sylvite_tensor *down;    /* [E, H, I], in gate_up's type. */
    const sylvite_tensor *ids;     /* [tokens, k], I32 or I64. */
    const sylvite_tensor *weights; /* [tokens, k], FP32 or x's type. */
    const sylvite_tensor *out;     /* [tokens, H], in x's type. */
    /* The rest may be NULL, 0 or false. */
    const sylvite_tensor *gate_up_bias; /* [E, 2 I], in x's type. */
    const sylvite_tensor *down_bias;    /* [E, H], likewise. */
    sylvite_activation activation;
    float limit;       /* The gate is capped at this, and up is clamped to it both ways. */
    bool interleaved;  /* Even rows of gate_up are the gate's, and odd ones up's. */
    bool gpt_oss_gate; /* With SYLVITE_SILU: the product is gate * sigmoid(1.702 gate) * (up + 1). */
    /* The weights are in x's type, unless they have scales. Then they are one of these, with a leading E throughout:
     *     e4m3, with FP32 scales by matrix, by row, or by block of 128x128 or 1x128;
     *     U8, as the codes of a sylvite_4bit_weight, so that their last dimension is halved. */
    const sylvite_tensor *gate_up_scales, *down_scales;
    const sylvite_tensor *gate_up_zeros, *down_zeros; /* For int4: both or neither. */
    int64_t group_size;                               /* For 4 bits. */
} sylvite_experts_args;

sylvite_status sylvite_experts(const sylvite_experts_args *args, const sylvite_options *options);

/* Gives each token its k largest logits' experts, best first. Equal ones go by index, and NaN is the largest. */
typedef struct sylvite_route_args {
    size_t struct_size;
    const sylvite_tensor *logits;  /* [tokens, E], BF16, FP16 or FP32. */
    const sylvite_tensor *ids;     /* Receives [tokens, k], I32. */
    const sylvite_tensor *weights; /* Receives [tokens, k], FP32. */
    bool sigmoid;                  /* A weight is its logit's sigmoid, and not the softmax over all E. */
    bool renormalize;              /* A token's k weights are then divided by their sum. */
} sylvite_route_args;

sylvite_status sylvite_route(const sylvite_route_args *args, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
