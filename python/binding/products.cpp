// Matrix products: plain, gated, scaled, grouped, and with weights of 4 bits.
#include "python/binding/operators.h"
#include "python/binding/weights.h"

#include <sylvite/grouped_mm.h>
#include <sylvite/matmul.h>
#include <sylvite/quantize.h>
#include <sylvite/scaled_mm.h>

#include <algorithm>

namespace sylvite::binding {
namespace {

Sizes product_sizes(const Tensor &a, const Tensor &b) {
    const auto of_a = sizes_of(a), of_b = sizes_of(b);
    Sizes sizes(std::max(of_a.size(), of_b.size()), 1);
    std::ranges::copy_backward(of_a, sizes.end());
    sizes.back() = of_b.back();
    for (size_t d = 0; d + 2 < of_b.size(); d++) {
        int64_t &size = sizes[sizes.size() - of_b.size() + d];
        if (size != of_b[d] && size != 1 && of_b[d] != 1)
            refuse("a.shape is ", listed(of_a), " and b.shape is ", listed(of_b),
                   ", but their batch dimensions must be equal, or 1");
        if (size == 1) size = of_b[d];
    }
    return sizes;
}

/// `x`, broadcast to the batches of `out`, in the two batch dimensions that the C API takes.
View two_batch_dims(const char *name, const Tensor &x, const Tensor &out) {
    const int64_t rank = out.dim();
    Sizes sizes = out.sizes().vec(), strides(rank, 0);
    for (int64_t d = 1; d <= x.dim(); d++) {
        if (d <= 2) sizes[rank - d] = x.size(x.dim() - d);
        if (x.size(x.dim() - d) != 1) strides[rank - d] = x.stride(x.dim() - d);
    }
    AtenTensorHandle expanded = nullptr;
    TORCH_ERROR_CODE_CHECK(aoti_torch__reinterpret_tensor(x.get(), rank, sizes.data(), strides.data(), 0, &expanded));
    return merged(name, Tensor(expanded), {rank - 3, rank - 2, rank - 1});
}

void matmul(Call &call, const Tensor &a, const Tensor &b) {
    const Tensor out = call.result(a, product_sizes(a, b));
    if (out.dim() <= 4) return call.launch(sylvite_matmul, view_of("a", a), view_of("b", b), view_of("out", out));
    call.launch(sylvite_matmul, two_batch_dims("a", a, out), two_batch_dims("b", b, out),
                call.written(out, two_batch_dims("out", out, out)));
}

/// One that broadcasts along the rows becomes a vector. Any other is left for the C API to refuse.
View bias_by_column(const OptionalTensor &bias, const Tensor &out) {
    if (!bias) return {};
    const int64_t count = bias->numel(), columns = sizes_of(out).back();
    const bool is_row = bias->dim() > 1 && count == columns && sizes_of(*bias).back() == columns;
    if (bias->dim() > out.dim() || (count != 1 && !is_row)) return view_of("bias", bias);
    View view = vector_of("bias", bias);
    view.shape[0] = columns;
    if (count == 1) view.strides[0] = 0;
    return view;
}

void layer(Call &call, const Tensor &x, Weight weight, const OptionalTensor &bias, int64_t activation,
           const OptionalTensor &residual) {
    const Tensor out = call.result(x, with_columns(x, weight.values.shape[0]));
    if (residual) require_shape("residual", *residual, sizes_of(out), "as the result's is");
    weight.bias = bias_by_column(bias, out);
    launch_linear(call, rows_of("x", x), weight, activation, rows_of("residual", residual),
                  call.written_rows("out", out));
}

void linear(Call &call, const Tensor &x, const Tensor &weight, const OptionalTensor &bias, int64_t activation,
            const OptionalTensor &residual) {
    layer(call, x, {view_of("weight", weight), {}, {}, {}}, bias, activation, residual);
}

Weight four_bit_weight(const Tensor &x, const Tensor &codes, const Tensor &scales, const OptionalTensor &zeros,
                       std::optional<int64_t> group_size) {
    return {view_of("codes", codes),
            view_of("scales", scales),
            view_of("zeros", zeros),
            {},
            group_size ? *group_size : whole_group_size(x, "scales", scales)};
}

void linear_4bit(Call &call, const Tensor &x, const Tensor &codes, const Tensor &scales, const OptionalTensor &zeros,
                 std::optional<int64_t> group_size, const OptionalTensor &bias, int64_t activation,
                 const OptionalTensor &residual) {
    layer(call, x, four_bit_weight(x, codes, scales, zeros, group_size), bias, activation, residual);
}

// The C API sees only each half of a gated weight, and half of a wrong shape may look like a right one.
Sizes gated_sizes(const Tensor &x, const char *name, const Tensor &weight, const OptionalTensor &bias) {
    const int64_t rows = weight.size(0);
    if (rows % 2 != 0)
        refuse(name, ".shape is ", listed(sizes_of(weight)), ", but it must have as many up rows as gate rows");
    if (bias) require_shape("bias", *bias, Sizes{rows}, "the gate's and then the up projection's");
    return with_columns(x, rows / 2);
}

void check_halves(const Tensor &scales, const Tensor &weight) {
    const int64_t rows = weight.size(0), blocks = blocks_in(weight.size(1));
    const Sizes shape = scales.sizes().vec(), by_block = {rows / scale_block, blocks};
    if (shape == Sizes{rows, 1} || shape == Sizes{rows} || shape == Sizes{rows, blocks} || scales.numel() == 1) return;
    const bool is_split_between_blocks = rows % (2 * scale_block) == 0;
    if (is_split_between_blocks && (shape == by_block || shape == Sizes{2, 1})) return;
    refuse("scale_weight.shape is ", listed(shape), " and weight.shape is ", listed(sizes_of(weight)),
           ", but the scales must be one element, [", rows, "] or [", rows, ", 1] by row, [", rows, ", ", blocks,
           "] by 1x128 block, ",
           is_split_between_blocks ? "or " + listed(by_block) + " by 128x128 block"
                                   : "since a 128x128 block would cover rows of both the gate and the up projection");
}

template <bool quantizes>
void gated_linear(Call &call, const Tensor &x, const Tensor &weight, const OptionalTensor &bias, int64_t activation,
                  const OptionalTensor &scale_x, const OptionalTensor &scale_weight, bool fast_accum, ScalarType type) {
    const Tensor out = call.result(x, gated_sizes(x, "weight", weight, bias), type);
    const View out_scales = quantizes ? view_of("scales", result_scales(call, out, SYLVITE_BY_1X128)) : View();
    if (scale_weight) check_halves(*scale_weight, weight);
    const Weight both = {view_of("weight", weight), view_of("scale_weight", scale_weight), {}, view_of("bias", bias)};
    launch_gated(call, rows_of("x", x), view_of("scale_x", scale_x), both.half(0), both.half(1), activation, fast_accum,
                 call.written_rows("out", out), out_scales);
}

void gated_linear_4bit(Call &call, const Tensor &x, const Tensor &codes, const Tensor &scales,
                       const OptionalTensor &zeros, std::optional<int64_t> group_size, const OptionalTensor &bias,
                       int64_t activation) {
    const Tensor out = call.result(x, gated_sizes(x, "codes", codes, bias));
    require_shape("scales", scales, Sizes{codes.size(0), scales.size(1)}, "with a row for each of the codes'");
    if (zeros) require_shape("zeros", *zeros, sizes_of(scales), "as the scales' is");
    Weight both = four_bit_weight(x, codes, scales, zeros, group_size);
    both.bias = view_of("bias", bias);
    launch_gated(call, rows_of("x", x), {}, both.half(0), both.half(1), activation, false,
                 call.written_rows("out", out));
}

template <bool gives_amax>
void scaled_mm(Call &call, const Tensor &a, const Tensor &b, const OptionalTensor &scale_a,
               const OptionalTensor &scale_b, const OptionalTensor &bias, const OptionalTensor &scale_result,
               ScalarType type, bool fast_accum) {
    const Tensor out = call.result(a, Sizes{a.size(0), b.size(1)}, type);
    // torch._scaled_mm takes a bias of any shape, and a result's scale with any type of result.
    const View left = view_of("a", a), right = view_of("b", b), product = view_of("out", out),
               of_a = view_of("scale_a", scale_a), of_b = view_of("scale_b", scale_b), shift = vector_of("bias", bias),
               of_result = out.element_size() == 1 ? view_of("scale_result", scale_result) : View(),
               amax = gives_amax ? view_of("amax", call.result(a, {}, ScalarType::Float)) : View();
    const sylvite_scaled_mm_args args = {sizeof(args), left,  right,     product, of_a,
                                         of_b,         shift, of_result, amax,    fast_accum};
    call.launch(sylvite_scaled_mm, &args);
}

View grouped_result(Call &call, const Tensor &a, const Tensor &b, const OptionalTensor &offs,
                    std::optional<ScalarType> type) {
    const int64_t rows = a.size(a.dim() - 2), columns = sizes_of(b).back();
    if (a.dim() == b.dim()) return view_of("out", call.result(a, Sizes{offs.value_or(a).size(0), rows, columns}, type));
    // The kernels are quick to write only a result whose groups are runs of lines.
    return view_of("out",
                   call.result(a, Sizes{rows, columns}, type, a.dim() == 2 ? Sizes{columns, 1} : Sizes{1, rows}));
}

void grouped_mm(Call &call, const Tensor &a, const Tensor &b, const OptionalTensor &offs) {
    const View out = grouped_result(call, a, b, offs, {});
    call.launch(sylvite_grouped_mm, view_of("a", a), view_of("b", b), view_of("offs", offs), out);
}

void scaled_grouped_mm(Call &call, const Tensor &a, const Tensor &b, const OptionalTensor &offs,
                       const OptionalTensor &scale_a, const OptionalTensor &scale_b, ScalarType type, bool fast_accum) {
    const View out = grouped_result(call, a, b, offs, type), left = view_of("a", a), right = view_of("b", b),
               of_a = view_of("scale_a", scale_a), of_b = view_of("scale_b", scale_b), ends = view_of("offs", offs);
    const sylvite_scaled_grouped_mm_args args = {sizeof(args), left, right, out, of_a, of_b, ends, fast_accum};
    call.launch(sylvite_scaled_grouped_mm, &args);
}

} // namespace

void define_products() {
    define<matmul>("matmul", "Tensor a, Tensor b");
    define<linear>("linear", "Tensor x, Tensor weight, Tensor? bias, int activation, Tensor? residual");

    const std::string gated = "Tensor x, Tensor weight, Tensor? bias, int activation, Tensor? scale_x, "
                              "Tensor? scale_weight, bool use_fast_accum, ScalarType dtype";
    define<gated_linear<false>>("gated_linear", gated);
    define<gated_linear<true>, 2>("gated_linear_quantize", gated);

    const std::string four_bit =
        "Tensor x, Tensor codes, Tensor scales, Tensor? zeros, int? group_size, Tensor? bias, int activation";
    define<linear_4bit>("linear_4bit", four_bit + ", Tensor? residual");
    define<gated_linear_4bit>("gated_linear_4bit", four_bit);

    const std::string scaled = "Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, "
                               "Tensor? scale_result, ScalarType out_dtype, bool use_fast_accum";
    define<scaled_mm<false>>("scaled_mm", scaled);
    define<scaled_mm<true>, 2>("scaled_mm_with_amax", scaled);

    const std::string grouped = "Tensor a, Tensor b, Tensor? offs";
    define<grouped_mm>("grouped_mm", grouped);
    define<scaled_grouped_mm>(
        "scaled_grouped_mm", grouped + ", Tensor? scale_a, Tensor? scale_b, ScalarType out_dtype, bool use_fast_accum");
}

} // namespace sylvite::binding
