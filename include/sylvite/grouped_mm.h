/* Grouped matrix products, as torch._grouped_mm and torch._scaled_grouped_mm. See docs/grouped_mm.md.
 *
 * `offs` is I32 [G], and holds where each group ends. The ranks of `a` and `b` say what it cuts:
 *     a [M, K],    b [G, K, N]:  a's rows.     out is [M, N], with zeros past the last group
 *     a [G, M, K], b [K, N]:     b's columns.  Likewise
 *     a [M, K],    b [K, N]:     K.            out is [G, M, N]
 *     a [G, M, K], b [G, K, N]:  nothing, and `offs` is NULL. out is [G, M, N] */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `a`, `b` and `out` are all BF16, or all FP16. */
sylvite_status sylvite_grouped_mm(const sylvite_tensor *a, const sylvite_tensor *b, const sylvite_tensor *offs,
                                  const sylvite_tensor *out, const sylvite_options *options);

/* Scales are FP32, and are shaped as sylvite_scaled_mm's, with a leading G where there is a set for each group. */
typedef struct sylvite_scaled_grouped_mm_args {
    size_t struct_size;
    const sylvite_tensor *a, *b; /* e4m3. Fastest when K is contiguous. */
    const sylvite_tensor *out;   /* BF16 or FP16. */
    /* The rest may be NULL or false. */
    const sylvite_tensor *scale_a, *scale_b, *offs;
    bool fast_accum; /* Lets FP8 tensor cores keep the whole sum, with fewer bits than FP32. */
} sylvite_scaled_grouped_mm_args;

sylvite_status sylvite_scaled_grouped_mm(const sylvite_scaled_grouped_mm_args *args, const sylvite_options *options);

#ifdef __cplusplus
}
#endif
