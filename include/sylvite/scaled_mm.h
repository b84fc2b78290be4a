/* Scaled FP8 matrix products. See docs/fp8.md. */
#pragma once
#include <sylvite/runtime.h>

#ifdef __cplusplus
extern "C" {
#endif

/* result = (a * scale_a)(b * scale_b) + bias;  out = result * scale_result;  amax = max |result|
 *
 * Scales are FP32, and their shapes say what they cover; with M', N' and K' for M, N and K over 128, rounded up:
 *     scale_a: one element, [M] or [M, 1], [M, K'], [M', K']
 *     scale_b: one element, [N] or [1, N], [K', N], [K', N'] */
typedef struct sylvite_scaled_mm_args {
    size_t struct_size;
    const sylvite_tensor *a;   /* [M, K]: e4m3 or e5m2, or BF16 for weight-only FP8. */
    const sylvite_tensor *b;   /* [K, N]: e4m3 or e5m2. Fastest when K is contiguous. */
    const sylvite_tensor *out; /* [M, N]: BF16, FP16, FP32, e4m3 or e5m2. */
    /* The rest may be NULL. */
    const sylvite_tensor *scale_a, *scale_b;
    const sylvite_tensor *bias;         /* [N]: BF16, FP16 or FP32. */
    const sylvite_tensor *scale_result; /* One FP32 element, for FP8 outputs only. */
    const sylvite_tensor *amax;         /* One FP32 element, which is written. */
    bool fast_accum;                    /* Lets FP8 tensor cores keep the whole sum, with fewer bits than FP32. */
} sylvite_scaled_mm_args;

sylvite_status sylvite_scaled_mm(const sylvite_scaled_mm_args *args, const sylvite_options *options);

typedef struct sylvite_fp8_support {
    size_t struct_size;
    bool supported;          /* Every mode of sylvite_scaled_mm works. */
    bool native_matmul;      /* On FP8 tensor cores. If not, operands are widened, and BF16 is as fast. */
    bool native_conversions; /* If not, they take a few bit operations. */
} sylvite_fp8_support;

/* What this build does on this device. */
sylvite_status sylvite_get_fp8_support(const sylvite_device *device, sylvite_fp8_support *support);

#ifdef __cplusplus
}
#endif
