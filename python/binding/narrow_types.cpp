// Conversions to and from FP8, and to 4 bits.
#include "python/binding/operators.h"
#include "python/binding/weights.h"

#include <sylvite/quantize.h>

namespace sylvite::binding {
namespace {

struct Quantized {
    View values, scales;

    Quantized(Call &call, const Tensor &x, int64_t granularity, ScalarType type) {
        const Tensor result = call.result(x, sizes_of(x), type);
        values = call.written_rows("values", result);
        scales = view_of("scales", result_scales(call, result, granularity));
    }
};

void quantize(Call &call, const Tensor &x, int64_t granularity, ScalarType type) {
    const Quantized out(call, x, granularity, type);
    call.launch(sylvite_quantize, rows_of("x", x), static_cast<sylvite_granularity>(granularity), out.values,
                out.scales);
}

void rms_norm_quantize(Call &call, const Tensor &x, int64_t granularity, ScalarType type, const OptionalTensor &weight,
                       double eps) {
    const Quantized out(call, x, granularity, type);
    call.launch(sylvite_rms_norm_quantize, rows_of("x", x), view_of("weight", weight), static_cast<float>(eps),
                static_cast<sylvite_granularity>(granularity), out.values, out.scales);
}

void add_rms_norm_quantize(Call &call, const Tensor &x, int64_t granularity, ScalarType type,
                           const OptionalTensor &weight, double eps, const Tensor &residual) {
    require_shape("residual", residual, sizes_of(x), "as x's is");
    const Quantized out(call, x, granularity, type);
    const View in = rows_of("x", x), gain = view_of("weight", weight), added = rows_of("residual", residual),
               sum = call.written_rows("residual_out", call.result(x, sizes_of(x)));
    const sylvite_norm_args args = {sizeof(args), in, out.values, gain, nullptr, added, sum, static_cast<float>(eps)};
    call.launch(sylvite_add_rms_norm_quantize, &args, static_cast<sylvite_granularity>(granularity), out.scales);
}

void dequantize(Call &call, const Tensor &values, const Tensor &scales, ScalarType type) {
    const View out = call.written_rows("out", call.result(values, sizes_of(values), type));
    call.launch(sylvite_dequantize, rows_of("values", values), view_of("scales", scales), out);
}

template <bool has_zeros>
void quantize_4bit(Call &call, const Tensor &x, int64_t group_size, ScalarType scales_type) {
    const int64_t rows = x.size(0), columns = x.size(1);
    const Sizes groups = {rows, columns == 0 ? 0 : (columns - 1) / group_size + 1};
    const Weight out = {view_of("codes", call.result(x, Sizes{rows, blocks_in(columns, 2)}, ScalarType::Byte)),
                        view_of("scales", call.result(x, groups, scales_type)),
                        has_zeros ? view_of("zeros", call.result(x, groups, ScalarType::Byte)) : View(),
                        {},
                        group_size};
    const sylvite_4bit_weight weight = out.four_bit();
    call.launch(sylvite_quantize_4bit, view_of("x", x), &weight);
}

} // namespace

void define_narrow_types() {
    const std::string plain = "Tensor x, int granularity, ScalarType dtype",
                      normed = plain + ", Tensor? weight, float eps";
    define<quantize, 2>("quantize", plain);
    define<rms_norm_quantize, 2>("rms_norm_quantize", normed);
    define<add_rms_norm_quantize, 3>("add_rms_norm_quantize", normed + ", Tensor residual");
    define<dequantize>("dequantize", "Tensor values, Tensor scales, ScalarType dtype");

    const std::string four_bit = "Tensor x, int group_size, ScalarType scales_dtype";
    define<quantize_4bit<false>, 2>("quantize_4bit", four_bit);
    define<quantize_4bit<true>, 3>("quantize_4bit_with_zeros", four_bit);
}

} // namespace sylvite::binding
