/* Conversion to and from scaled FP8. See docs/fp8.md. */
#pragma once
#include <sylvite/norm.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t sylvite_granularity;
enum { SYLVITE_BY_TENSOR = 1, SYLVITE_BY_ROW, SYLVITE_BY_1X128, SYLVITE_BY_128X128 };

/* The FP32 scales of a matrix of `rows` by `columns`, laid out as sylvite_scaled_mm reads them fastest.
 * They take shape[0] * shape[1] floats, with no gaps. */
sylvite_tensor sylvite_scales_for(void *data, int64_t rows, int64_t columns, sylvite_granularity granularity,
                                  sylvite_memory memory);

/* scales = max(amax(block), 1e-30) / the format's largest value;  values = x / scales
 *
 * `x` is BF16, FP16 or FP32, and its leading dimensions are its rows. `values` is e4m3 or e5m2, with the shape of `x`.
 * `scales` has the shape that sylvite_scales_for gives, with any strides. A scale is never 0. */
sylvite_status sylvite_quantize(const sylvite_tensor *x, sylvite_granularity granularity, const sylvite_tensor *values,
                                const sylvite_tensor *scales, const sylvite_options *options);

/* Quantizes the RMSNorm of `x`, by row or by 1x128 block, without rounding it first.
 * `weight` has the type of `x`, or is FP32, or is NULL. */
sylvite_status sylvite_rms_norm_quantize(const sylvite_tensor *x, const sylvite_tensor *weight, float eps,
                                         sylvite_granularity granularity, const sylvite_tensor *values,
                                         const sylvite_tensor *scales, const sylvite_options *options);

/* Likewise, of `x` plus `residual`, as sylvite_rms_norm adds them. `args->out` takes the values, and `bias` must be
 * NULL. Without `residual` it is sylvite_rms_norm_quantize. */
sylvite_status sylvite_add_rms_norm_quantize(const sylvite_norm_args *args, sylvite_granularity granularity,
                                             const sylvite_tensor *scales, const sylvite_options *options);

/* out = values * scales, in BF16, FP16 or FP32. The shape of `scales` says what each covers. */
sylvite_status sylvite_dequantize(const sylvite_tensor *values, const sylvite_tensor *scales, const sylvite_tensor *out,
                                  const sylvite_options *options);

#ifdef __cplusplus
}
#endif
