#include <sylvite/quantize.h>

#include "runtime/ops/fp8_scales.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {

extern const PipelineList quantize_pipelines;

namespace {

struct Norm {
    const sylvite_tensor *weight;
    float eps;
    const sylvite_tensor *residual = nullptr, *residual_out = nullptr;
};

void quantize(const Tensor &x, const Norm *norm, sylvite_granularity granularity, const Tensor &values, Tensor scales,
              const sylvite_options *options) {
    require_type("x", x, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
    require_type("values", values, {SYLVITE_E4M3, SYLVITE_E5M2});
    require_type("scales", scales, {SYLVITE_F32});
    require_shape("values", values, shape_of(x), ", as x's is");
    require(granularity >= SYLVITE_BY_TENSOR && granularity <= SYLVITE_BY_128X128, "granularity is ", granularity,
            ", which is no sylvite_granularity");
    const char *by = std::array{"tensor", "row", "1x128", "128x128"}.at(granularity - SYLVITE_BY_TENSOR);
    require(norm == nullptr || granularity == SYLVITE_BY_ROW || granularity == SYLVITE_BY_1X128, "granularity is by ",
            by, ", but a fused norm takes one row at a time; use SYLVITE_BY_ROW or SYLVITE_BY_1X128, or two calls");
    const Tensor x_rows = as_bits(as_rows("x", x)), value_rows = as_rows("values", values);

    const Tensor wanted = sylvite_scales_for(nullptr, x_rows.shape[0], x_rows.shape[1], granularity, x.memory);
    const bool is_vector = granularity <= SYLVITE_BY_ROW;
    if (is_vector && scales.rank < 2) scales = broadcast(scales, {1, element_count(scales)}).transposed();
    require_shape("scales", scales, shape_of(wanted), ", for this granularity");
    if (is_vector) scales.rank = 1;

    const ColumnVector weight("weight", norm != nullptr ? norm->weight : nullptr, x);
    const sylvite_type shared_type = weight.is_f32 ? 0 : x.type;
    const float eps = norm != nullptr ? norm->eps : 0;
    require_eps(eps);
    const Residual residual(norm != nullptr ? norm->residual : nullptr, norm != nullptr ? norm->residual_out : nullptr,
                            x);
    if (element_count(scales) == 0) return; // The pipelines clamp to x's last block, and it has none.
    constexpr int x_index = 0, residual_index = 9;
    std::array<const void *, 13> arguments = {&x_rows,      &weight.like_rows, &weight.f32,      &shared_type,
                                              &x.type,      &values.type,      &weight.is_given, &weight.is_f32,
                                              &eps,         &residual.in,      &value_rows,      &scales,
                                              &residual.out};
    if (!residual.is_given) std::shift_left(arguments.begin() + residual_index, arguments.end(), 1);
    const char *kind = residual.is_given ? "add_rms_norm_quantize" : "rms_norm_quantize";
    const sylvite_pipeline &pipeline =
        find_pipeline(quantize_pipelines, {norm != nullptr ? kind : "quantize", by, width_name(x.type)});
    run_pipeline(pipeline, arguments.data(), options, {x_index, residual.is_given ? residual_index : x_index});
}

} // namespace

extern "C" sylvite_tensor sylvite_scales_for(void *data, int64_t rows, int64_t columns, sylvite_granularity granularity,
                                             sylvite_memory memory) {
    // A size that is out of range is kept, for the call that uses the tensor to report.
    const auto blocks = [](int64_t size) { return size < 0 || size > largest_extent ? size : scale_blocks(size); };
    switch (granularity) {
    case SYLVITE_BY_ROW: return Tensor(data, SYLVITE_F32, {rows, 1}, memory);
    case SYLVITE_BY_1X128: return Tensor(data, SYLVITE_F32, {blocks(columns), rows}, memory).transposed();
    case SYLVITE_BY_128X128: return Tensor(data, SYLVITE_F32, {blocks(rows), blocks(columns)}, memory);
    default: return Tensor(data, SYLVITE_F32, {1, 1}, memory);
    }
}

extern "C" sylvite_status sylvite_quantize(const sylvite_tensor *x, sylvite_granularity granularity,
                                           const sylvite_tensor *values, const sylvite_tensor *scales,
                                           const sylvite_options *options) {
    return guarded(__func__, [&] {
        quantize(checked_tensor("x", x), nullptr, granularity, checked_tensor("values", values),
                 checked_tensor("scales", scales), options);
    });
}

extern "C" sylvite_status sylvite_rms_norm_quantize(const sylvite_tensor *x, const sylvite_tensor *weight, float eps,
                                                    sylvite_granularity granularity, const sylvite_tensor *values,
                                                    const sylvite_tensor *scales, const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Norm norm{weight, eps};
        quantize(checked_tensor("x", x), &norm, granularity, checked_tensor("values", values),
                 checked_tensor("scales", scales), options);
    });
}

extern "C" sylvite_status sylvite_add_rms_norm_quantize(const sylvite_norm_args *given, sylvite_granularity granularity,
                                                        const sylvite_tensor *scales, const sylvite_options *options) {
    return guarded(__func__, [&] {
        const sylvite_norm_args &args = checked_struct("args", given);
        require(args.bias == nullptr, "bias is given, but must be NULL, since a norm that is quantized has none");
        const Norm norm{args.weight, args.eps, args.residual, args.residual_out};
        quantize(checked_tensor("x", args.x), &norm, granularity, checked_tensor("values", args.out),
                 checked_tensor("scales", scales), options);
    });
}

extern "C" sylvite_status sylvite_dequantize(const sylvite_tensor *given_values, const sylvite_tensor *given_scales,
                                             const sylvite_tensor *given_out, const sylvite_options *options) {
    return guarded(__func__, [&] {
        const Tensor values = checked_tensor("values", given_values), out = checked_tensor("out", given_out);
        require_type("values", values, {SYLVITE_E4M3, SYLVITE_E5M2});
        require_type("out", out, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_F32});
        require_shape("out", out, shape_of(values), ", as values' is");
        const Tensor value_rows = as_rows("values", values), out_rows = as_bits(as_rows("out", out));
        const Scales scales = checked_scales("scales", &checked_struct("scales", given_scales), value_rows.shape[0],
                                             value_rows.shape[1], false, values.memory);
        const std::array<const void *, 6> arguments = {&value_rows, &scales.values, &values.type,
                                                       &out.type,   &scales.rows,   &out_rows};
        run_pipeline(find_pipeline(quantize_pipelines, {"dequantize", width_name(out.type)}), arguments.data(),
                     options);
    });
}

} // namespace sylvite::runtime
