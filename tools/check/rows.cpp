#include "tools/check/rows.h"

#include "abi/text.h"

#include <algorithm>

namespace sylvite::oracle {

using Op = RowOperation;

std::array<int64_t, 2> scale_block(const RowCase &c) {
    const int64_t rows = std::max<int64_t>(c.rows, 1), columns = std::max<int64_t>(c.columns, 1);
    return std::array<std::array<int64_t, 2>, 4>{{{rows, columns}, {1, columns}, {1, 128}, {128, 128}}}.at(
        c.granularity - SYLVITE_BY_TENSOR);
}

std::vector<int64_t> scales_shape(const RowCase &c) {
    const auto [rows, columns] = scale_block(c);
    return {c.granularity == SYLVITE_BY_TENSOR ? 1 : (c.rows + rows - 1) / rows,
            c.granularity <= SYLVITE_BY_ROW ? 1 : (c.columns + columns - 1) / columns};
}

std::string describe(const RowCase &c) {
    constexpr std::array names = {"reduce",     "softmax",  "log_softmax",       "cross_entropy", "rms_norm",
                                  "layer_norm", "quantize", "rms_norm_quantize", "dequantize"};
    return concat(names.at(static_cast<size_t>(c.operation)), " ", c.rows, "x", c.columns, " ",
                  sylvite_type_name(c.type), ",", sylvite_type_name(c.other), " reduction ", c.reduction, " along ",
                  static_cast<int>(c.along), " granularity ", c.granularity, " layouts ", describe(c.layout), " ",
                  describe(c.out_layout), c.weight ? " weight" : "", c.fp32_weight ? "-f32" : "", c.bias ? " bias" : "",
                  c.fp32_bias ? "-f32" : "", c.residual ? " residual" : "");
}

RowTensors make_tensors(const RowCase &c, const MakeTensor &make) {
    const std::vector<int64_t> full = {c.rows, c.columns};
    const bool dequantizes = c.operation == Op::dequantize;
    const std::vector<int64_t> totals = {c.along == Along::rows ? c.rows : c.along == Along::columns ? c.columns : 1};
    const sylvite_type out_type = c.operation == Op::cross_entropy             ? SYLVITE_F32
                                  : c.operation == Op::reduce || c.quantizes() ? c.other
                                                                               : c.type;
    const auto optional = [&](bool wanted, Role role, sylvite_type type, const std::vector<int64_t> &shape,
                              const Layout &layout) {
        return wanted ? OptionalTensor(make(role, type, shape, layout)) : std::nullopt;
    };
    return {make(Role::input, dequantizes ? c.other : c.type, full, c.layout),
            make(Role::output, out_type, c.gives_totals() ? totals : full, c.out_layout),
            optional(c.weight, Role::input, c.fp32_weight ? SYLVITE_F32 : c.type, {c.columns}, c.layout),
            optional(c.bias, Role::input, c.fp32_bias ? SYLVITE_F32 : c.type, {c.columns}, {}),
            optional(c.residual, Role::input, c.type, full, c.layout),
            optional(c.residual, Role::output, c.type, full, c.out_layout),
            optional(c.operation == Op::cross_entropy, Role::targets, SYLVITE_I64, {c.rows}, {}),
            optional(c.quantizes() || dequantizes, dequantizes ? Role::input : Role::output, SYLVITE_F32,
                     scales_shape(c), {.transposed = c.granularity == SYLVITE_BY_1X128, .align = 1})};
}

void call(const RowCase &c, const RowTensors &t, const Options &options) {
    const int32_t dim = c.along == Along::rows ? -1 : c.along == Along::columns ? 0 : SYLVITE_ALL_DIMS;
    const NormExtras extras{t.weight, t.bias, t.residual, t.residual_out};
    const Tensor &scales = t.scales.value_or(t.x);
    switch (c.operation) {
    case Op::reduce: reduce(t.x, c.reduction, dim, t.out, options); break;
    case Op::softmax: softmax(t.x, dim, t.out, options); break;
    case Op::log_softmax: log_softmax(t.x, dim, t.out, options); break;
    case Op::cross_entropy: cross_entropy(t.x, t.targets.value_or(t.x), ignored_target, t.out, options); break;
    case Op::rms_norm: rms_norm(t.x, norm_eps, t.out, extras, options); break;
    case Op::layer_norm: layer_norm(t.x, norm_eps, t.out, extras, options); break;
    case Op::quantize: quantize(t.x, c.granularity, t.out, scales, options); break;
    case Op::rms_norm_quantize:
        rms_norm_quantize(t.x, t.weight, norm_eps, c.granularity, t.out, scales, options);
        break;
    case Op::dequantize: dequantize(t.x, scales, t.out, options); break;
    }
}

} // namespace sylvite::oracle
