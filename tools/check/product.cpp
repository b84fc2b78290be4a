#include "tools/check/product.h"

#include "abi/text.h"

#include <array>
#include <cmath>
#include <numbers>

namespace sylvite::oracle {
namespace {

constexpr int64_t block = 128;

int64_t blocks(int64_t extent) {
    return (extent + block - 1) / block;
}

std::vector<int64_t> with_batch(std::vector<int64_t> batch, int64_t rows, int64_t columns) {
    batch.insert(batch.end(), {rows, columns});
    return batch;
}

} // namespace

std::string describe(const Product &p) {
    constexpr std::array operations = {"matmul", "linear", "scaled_mm", "gated_linear"};
    constexpr std::array scales = {"none", "tensor", "row", "1x128", "128x128"};
    return concat(operations.at(static_cast<size_t>(p.operation)), " [", join(p.batch), "] ", p.m, "x", p.n, "x", p.k,
                  " ", sylvite_type_name(p.a_type), ",", sylvite_type_name(p.b_type), "->",
                  sylvite_type_name(p.out_type), " layouts ", describe(p.a_layout), " ", describe(p.b_layout), " ",
                  describe(p.out_layout), " ", describe(p.side_layout), " scales ",
                  scales.at(static_cast<size_t>(p.scale_a)), ",", scales.at(static_cast<size_t>(p.scale_b)),
                  " activation ", p.activation, p.shares_b ? " shared-b" : "", p.bias_type != 0 ? " bias" : "",
                  p.residual ? " residual" : "", p.scale_result ? " scale-result" : "", p.amax ? " amax" : "",
                  p.fast_accum ? " fast" : "");
}

std::vector<int64_t> scale_shape(Scale scale, int64_t rows, int64_t k) {
    return {scale == Scale::tensor          ? 1
            : scale == Scale::block_128x128 ? blocks(rows)
                                            : rows,
            scale == Scale::tensor || scale == Scale::row ? 1 : blocks(k)};
}

int64_t scale_index(Scale scale, int64_t row, int64_t at_k, int64_t k) {
    if (scale == Scale::tensor || scale == Scale::row) return scale == Scale::row ? row : 0;
    return (scale == Scale::block_128x128 ? row / block : row) * blocks(k) + at_k / block;
}

double logit(sylvite_activation activation, double x) {
    // (1 + tanh(u)) / 2 is the sigmoid of 2u. As written it would cancel for negative u, even in float64.
    return activation == SYLVITE_SILU ? x : 2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
}

double activate(sylvite_activation activation, double x) {
    switch (activation) {
    case SYLVITE_RELU: return x < 0 ? 0 : x;
    case SYLVITE_GELU: return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case SYLVITE_GELU_TANH:
    case SYLVITE_SILU: return x / (1 + std::exp(-logit(activation, x)));
    default: return x;
    }
}

Operands make_operands(const Product &p, const MakeOperand &make) {
    const auto optional = [&](bool wanted, sylvite_type type, const std::vector<int64_t> &shape) {
        return wanted ? OptionalTensor(make(type, shape, p.side_layout)) : std::nullopt;
    };
    return {make(p.a_type, with_batch(p.batch, p.m, p.k), p.a_layout),
            make(p.b_type, with_batch(p.shares_b ? std::vector<int64_t>() : p.batch, p.n, p.k), p.b_layout),
            make(p.out_type, with_batch(p.batch, p.m, p.n), p.out_layout),
            optional(p.bias_type != 0, p.bias_type, {p.n}),
            optional(p.residual, p.out_type, {p.m, p.n}),
            optional(p.scale_a != Scale::none, SYLVITE_F32, scale_shape(p.scale_a, p.m, p.k)),
            optional(p.scale_b != Scale::none, SYLVITE_F32, scale_shape(p.scale_b, p.n, p.k)),
            optional(p.scale_result, SYLVITE_F32, {1}),
            optional(p.amax, SYLVITE_F32, {1}),
            p.is_gated() ? OptionalTensor(make(p.b_type, std::vector{p.n, p.k}, p.b_layout)) : std::nullopt,
            optional(p.is_gated() && p.bias_type != 0, p.bias_type, {p.n}),
            optional(p.is_gated() && p.scale_b != Scale::none, SYLVITE_F32, scale_shape(p.scale_b, p.n, p.k))};
}

void call(const Product &p, const Operands &t, const Options &options) {
    switch (p.operation) {
    case Operation::matmul: matmul(t.a, t.b.transposed(), t.out, options); break;
    case Operation::linear: linear(t.a, t.b, t.bias, p.activation, t.residual, t.out, options); break;
    case Operation::scaled_mm:
        scaled_mm(t.a, t.b.transposed(), t.scale_a, t.scale_b ? OptionalTensor(t.scale_b->transposed()) : std::nullopt,
                  t.out, {t.bias, t.scale_result, t.amax, p.fast_accum}, options);
        break;
    case Operation::gated_linear:
        gated_linear(t.a, t.b, t.up.value_or(t.b), p.activation, t.out,
                     {t.bias, t.up_bias, t.scale_a, t.scale_b, t.scale_up, p.fast_accum}, options);
        break;
    }
}

Operands imaginary_operands(const Product &product) {
    ImaginaryMemory memory;
    return make_operands(product, [&](const auto &...description) { return memory.place(description...); });
}

} // namespace sylvite::oracle
