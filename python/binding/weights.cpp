#include "python/binding/weights.h"

#include <sylvite/gated_linear_quantize.h>
#include <sylvite/quantize.h>

#include <bit>

namespace sylvite::binding {

Tensor result_scales(Call &call, const Tensor &values, int64_t granularity) {
    const auto sizes = sizes_of(values);
    int64_t rows = 1;
    for (size_t d = 0; d + 1 < sizes.size(); d++) rows *= sizes[d];
    const sylvite_tensor scales = sylvite_scales_for(nullptr, rows, sizes.empty() ? 1 : sizes.back(),
                                                     static_cast<sylvite_granularity>(granularity), SYLVITE_HOST);
    Sizes strides = granularity == SYLVITE_BY_1X128 ? Sizes{1, rows} : Sizes{};
    return call.result(values, {scales.shape, 2}, ScalarType::Float, std::move(strides));
}

void launch_linear(Call &call, const View &x, const Weight &weight, int64_t activation, const View &residual,
                   const View &out) {
    const auto code = static_cast<sylvite_activation>(activation);
    if (weight.group_size == 0) return call.launch(sylvite_linear, x, weight.values, weight.bias, code, residual, out);
    const sylvite_4bit_weight narrow = weight.four_bit();
    call.launch(sylvite_linear_4bit, x, &narrow, weight.bias, code, residual, out);
}

void launch_gated(Call &call, const View &x, const View &x_scales, const Weight &gate, const Weight &up,
                  int64_t activation, bool fast_accum, const View &out, const View &out_scales) {
    const auto code = static_cast<sylvite_activation>(activation);
    if (gate.group_size != 0) {
        const sylvite_4bit_weight narrow_gate = gate.four_bit(), narrow_up = up.four_bit();
        return call.launch(sylvite_gated_linear_4bit, x, &narrow_gate, &narrow_up, gate.bias, up.bias, code, out);
    }
    const sylvite_gated_linear_args args = {sizeof(args), x,         gate.values, up.values, out,         code,
                                            fast_accum,   gate.bias, up.bias,     x_scales,  gate.scales, up.scales};
    if (out_scales == nullptr) return call.launch(sylvite_gated_linear, &args);
    call.launch(sylvite_gated_linear_quantize, &args, out_scales);
}

int64_t whole_group_size(const Tensor &x, const char *name, const Tensor &scales) {
    constexpr int64_t least = 32;
    const int64_t columns = sizes_of(x).back(), groups = sizes_of(scales).back();
    if (scales.element_size() == 1 || groups == 0) return least;
    const int64_t size = columns / groups;
    if (groups > 1 && (columns % groups != 0 || size < least || !std::has_single_bit(static_cast<uint64_t>(size))))
        refuse(name, ".shape is ", listed(sizes_of(scales)), " and x has ", columns,
               " columns, which make no whole groups of a power of two from 32; give group_size");
    return std::max<int64_t>(size, 1);
}

} // namespace sylvite::binding
