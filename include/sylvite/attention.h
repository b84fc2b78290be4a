/* Attention over dense or paged keys, in BF16 or FP16. See docs/attention.md.
 *
 * out = softmax(cap(scale * q k^T) + mask) v, where cap(x) = softcap * tanh(x / softcap).
 * Head h reads KV head h / (heads / KV heads). Both head sizes are multiples of 8, up to 256.
 * A query that sees no key gives 0. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Query i's own key is i + keys - queries, so the last query is aligned with the last key. */
typedef struct sylvite_attention_args {
    size_t struct_size;
    const sylvite_tensor *q;   /* [batch, heads, queries, size] */
    const sylvite_tensor *k;   /* [batch, KV heads, keys, size], in q's type. */
    const sylvite_tensor *v;   /* [batch, KV heads, keys, value size], likewise. */
    const sylvite_tensor *out; /* [batch, heads, queries, value size], likewise. */
    /* The rest may be NULL, 0 or false. */
    const sylvite_tensor *mask;  /* Broadcasts to [batch, heads, queries, keys]. BOOL allows; FP32 or q's type adds. */
    const sylvite_tensor *lse;   /* [batch, heads, queries], FP32: receives the log of the softmax's denominator. */
    const sylvite_tensor *sinks; /* [heads], FP32 or q's type: one more logit, which has no value. */
    int64_t window;              /* A query sees only keys that are less than this far from its own. */
    float softcap;
    float scale;
    bool has_scale; /* If not, the scale is 1 / sqrt(size). */
    bool causal;    /* A query sees no key after its own. */
} sylvite_attention_args;

sylvite_status sylvite_attention(const sylvite_attention_args *args, const sylvite_options *options);

/* It is causal: a sequence's queries are its last tokens, whose keys are in the pages already.
 * The three tables are I32. Only the kernels read them, and they clamp what is out of range. */
typedef struct sylvite_paged_attention_args {
    size_t struct_size;
    const sylvite_tensor *q;           /* [tokens, heads, size] */
    const sylvite_tensor *k_pages;     /* [pages, slots, KV heads, size], in q's type or e4m3. */
    const sylvite_tensor *v_pages;     /* [pages, slots, KV heads, value size], in the type of k_pages. */
    const sylvite_tensor *page_table;  /* [sequences, width]: key j is in slot j % slots of page [j / slots]. */
    const sylvite_tensor *key_lengths; /* [sequences] */
    const sylvite_tensor *out;         /* [tokens, heads, value size], in q's type. */
    /* The rest may be NULL, 0 or false. Those with no comment are as above. */
    const sylvite_tensor *query_offsets;     /* [sequences + 1], rising from 0. If NULL, each sequence has one query. */
    const sylvite_tensor *k_scale, *v_scale; /* For e4m3, both or neither: FP32, one element or [KV heads]. */
    const sylvite_tensor *lse;               /* [tokens, heads] */
    const sylvite_tensor *sinks;
    int64_t window;
    float softcap;
    float scale;
    bool has_scale;
} sylvite_paged_attention_args;

sylvite_status sylvite_paged_attention(const sylvite_paged_attention_args *args, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
