#include "tools/check/rows.h"

#include "abi/text.h"
#include "tools/check/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

namespace sylvite::oracle {
namespace {

using Op = RowOperation;

constexpr double eps = 1e-5, fp32_slack = 4e-6;
constexpr int64_t ignored_target = -100;

bool quantizes(const RowCase &c) {
    return c.operation == Op::quantize || c.operation == Op::rms_norm_quantize;
}

/// How many rows and columns one scale covers.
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

std::vector<int64_t> scale_of_each_element(const RowCase &c) {
    const auto [rows, columns] = scale_block(c);
    const int64_t across = scales_shape(c)[1];
    std::vector<int64_t> indices(c.rows * c.columns);
    for (int64_t i = 0; i < std::ssize(indices); i++)
        indices[i] = i / c.columns / rows * across + i % c.columns / columns;
    return indices;
}

/// The elements of one row, one column, or everything.
struct Line {
    int64_t index, first, step, count;

    [[nodiscard]] int64_t at(int64_t i) const { return first + i * step; }
    template <class Term>
    [[nodiscard]] double sum(Term term) const {
        double total = 0;
        for (int64_t i = 0; i < count; i++) total += term(at(i));
        return total;
    }
    template <class Term>
    [[nodiscard]] double max(Term term) const {
        double largest = -INFINITY;
        for (int64_t i = 0; i < count; i++)
            largest = std::isnan(term(at(i))) || std::isnan(largest) ? NAN : std::max(largest, term(at(i)));
        return largest;
    }
};

std::vector<Line> lines_of(const RowCase &c) {
    if (c.along == Along::everything) return {{0, 0, 1, c.rows * c.columns}};
    std::vector<Line> lines;
    for (int64_t i = 0; i < (c.along == Along::rows ? c.rows : c.columns); i++)
        lines.push_back(c.along == Along::rows ? Line{i, i * c.columns, 1, c.columns} : Line{i, i, c.columns, c.rows});
    return lines;
}

void reduce_line(const RowCase &c, const Line &line, RowValues &v) {
    const double sign = c.reduction == SYLVITE_MIN ? -1 : 1,
                 divisor = c.reduction == SYLVITE_MEAN ? static_cast<double>(line.count) : 1;
    const auto term = [&](int64_t i) { return c.reduction == SYLVITE_AMAX ? std::abs(v.x[i]) : sign * v.x[i]; };
    if (c.reduction <= SYLVITE_MEAN) {
        v.out[line.index] = line.sum(term) / divisor;
        v.slack[line.index] = 2e-7 * line.sum([&](int64_t i) { return std::abs(v.x[i]); }) / divisor;
    } else {
        v.out[line.index] = line.count == 0 ? 0 : sign * line.max(term);
    }
}

void softmax_line(const RowCase &c, const Line &line, RowValues &v) {
    const double peak = line.max([&](int64_t i) { return v.x[i]; });
    const double log_total = std::log(line.sum([&](int64_t i) { return std::exp(v.x[i] - peak); }));
    const auto set = [&](int64_t i, double value, double logarithm) {
        v.out[i] = value;
        v.slack[i] = std::isfinite(logarithm)
                         ? fp32_slack * (1 + std::abs(logarithm)) * (c.operation == Op::softmax ? value : 1) + 1e-37
                         : 0;
    };
    if (c.operation == Op::cross_entropy) {
        const auto target = static_cast<int64_t>(v.targets[line.index]);
        const double loss = target == ignored_target             ? 0
                            : target < 0 || target >= line.count ? NAN
                                                                 : peak + log_total - v.x[line.at(target)];
        set(line.index, loss, loss);
        return;
    }
    for (int64_t i = 0; i < line.count; i++) {
        const double logarithm = v.x[line.at(i)] - peak - log_total;
        set(line.at(i), c.operation == Op::softmax ? std::exp(logarithm) : logarithm, logarithm);
    }
}

void normalise_line(const RowCase &c, const Line &line, const std::vector<double> &x, RowValues &v) {
    const auto count = static_cast<double>(line.count);
    const double mean = c.operation == Op::layer_norm ? line.sum([&](int64_t i) { return x[i]; }) / count : 0;
    const double deviation =
        std::sqrt(line.sum([&](int64_t i) { return (x[i] - mean) * (x[i] - mean); }) / count + eps);
    for (int64_t i = 0; i < line.count; i++) {
        const double normalised = (x[line.at(i)] - mean) / deviation, weight = c.weight ? v.weight[i] : 1,
                     bias = c.bias ? v.bias[i] : 0;
        v.out[line.at(i)] = normalised * weight + bias;
        const double from_mean =
            c.operation == Op::layer_norm ? 1 + (c.type == SYLVITE_F32 ? 0 : std::abs(mean) / deviation) : 0;
        v.slack[line.at(i)] = fp32_slack * ((std::abs(normalised) + from_mean) * std::abs(weight) + std::abs(bias));
    }
}

void quantize_out(const RowCase &c, RowValues &v) {
    const std::vector<int64_t> scale_of = scale_of_each_element(c), shape = scales_shape(c);
    v.scales.assign(shape[0] * shape[1], 1e-30);
    for (size_t i = 0; i < v.out.size(); i++)
        if (double &amax = v.scales[scale_of[i]]; std::isnan(v.out[i]) || std::abs(v.out[i]) > amax)
            amax = std::abs(v.out[i]);
    for (double &scale : v.scales) scale /= largest(c.other);
    for (size_t i = 0; i < v.out.size(); i++) {
        v.out[i] /= v.scales[scale_of[i]];
        v.slack[i] = 2 * fp32_slack * std::abs(v.out[i]);
    }
}

} // namespace

std::string describe(const RowCase &c) {
    constexpr std::array names = {"reduce",     "softmax",  "log_softmax",       "cross_entropy", "rms_norm",
                                  "layer_norm", "quantize", "rms_norm_quantize", "dequantize"};
    return concat(names.at(static_cast<size_t>(c.operation)), " ", c.rows, "x", c.columns, " ",
                  sylvite_type_name(c.type), ",", sylvite_type_name(c.other), " reduction ", c.reduction, " along ",
                  static_cast<int>(c.along), " granularity ", c.granularity, " layouts ", describe(c.layout), " ",
                  describe(c.out_layout), c.weight ? " weight" : "", c.bias ? " bias" : "",
                  c.residual ? " residual" : "");
}

RowTensors make_tensors(const RowCase &c, const MakeTensor &make) {
    const std::vector<int64_t> full = {c.rows, c.columns};
    const bool is_total = c.operation == Op::reduce || c.operation == Op::cross_entropy,
               dequantizes = c.operation == Op::dequantize;
    const std::vector<int64_t> totals = {c.along == Along::rows ? c.rows : c.along == Along::columns ? c.columns : 1};
    const sylvite_type out_type = c.operation == Op::cross_entropy            ? SYLVITE_F32
                                  : c.operation == Op::reduce || quantizes(c) ? c.other
                                                                              : c.type;
    const auto optional = [&](bool wanted, Role role, sylvite_type type, const std::vector<int64_t> &shape,
                              const Layout &layout) {
        return wanted ? OptionalTensor(make(role, type, shape, layout)) : std::nullopt;
    };
    return {make(Role::input, dequantizes ? c.other : c.type, full, c.layout),
            make(Role::output, out_type, is_total ? totals : full, c.out_layout),
            optional(c.weight, Role::input, c.type, {c.columns}, c.layout),
            optional(c.bias, Role::input, c.type, {c.columns}, {}),
            optional(c.residual, Role::input, c.type, full, c.layout),
            optional(c.residual, Role::output, c.type, full, c.out_layout),
            optional(c.operation == Op::cross_entropy, Role::targets, SYLVITE_I64, {c.rows}, {}),
            optional(quantizes(c) || dequantizes, dequantizes ? Role::input : Role::output, SYLVITE_F32,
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
    case Op::rms_norm: rms_norm(t.x, eps, t.out, extras, options); break;
    case Op::layer_norm: layer_norm(t.x, eps, t.out, extras, options); break;
    case Op::quantize: quantize(t.x, c.granularity, t.out, scales, options); break;
    case Op::rms_norm_quantize: rms_norm_quantize(t.x, t.weight, eps, c.granularity, t.out, scales, options); break;
    case Op::dequantize: dequantize(t.x, scales, t.out, options); break;
    }
}

void compute_reference(const RowCase &c, RowValues &v) {
    const std::vector<Line> lines = lines_of(c);
    const bool is_total = c.operation == Op::reduce || c.operation == Op::cross_entropy;
    v.out = is_total ? std::vector<double>(lines.size()) : v.x;
    v.slack.assign(v.out.size(), 0);
    v.residual_out = v.residual;
    for (size_t i = 0; i < v.residual.size(); i++)
        v.residual_out[i] = rounded(c.type, rounded(SYLVITE_F32, v.x[i] + v.residual[i]));
    for (const Line &line : lines) {
        if (c.operation == Op::reduce) {
            reduce_line(c, line, v);
        } else if (c.operation <= Op::cross_entropy) {
            softmax_line(c, line, v);
        } else if (c.operation != Op::quantize && c.operation != Op::dequantize) {
            normalise_line(c, line, c.residual ? v.residual_out : v.x, v);
        }
    }
    if (quantizes(c)) quantize_out(c, v);
    if (c.operation != Op::dequantize) return;
    const std::vector<int64_t> scale_of = scale_of_each_element(c);
    for (size_t i = 0; i < v.out.size(); i++) v.out[i] = rounded(SYLVITE_F32, v.x[i] * v.scales[scale_of[i]]);
}

std::string verify(const RowCase &c, sylvite_memory memory, const Options &options, unsigned seed) {
    std::mt19937 random(seed);
    std::normal_distribution<double> normal(0.5, 3);
    std::vector<std::unique_ptr<Array>> arrays;
    const RowTensors t =
        make_tensors(c, [&](Role role, sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout) {
            Array &array = *arrays.emplace_back(std::make_unique<Array>(type, shape, memory, layout));
            if (role == Role::input) array.fill([&](int64_t) { return normal(random); });
            if (role == Role::targets)
                array.fill([&](int64_t i) {
                    return static_cast<double>(i % 5 == 3 ? ignored_target
                                                          : static_cast<int64_t>(random() % (c.columns + 1)));
                });
            return array.tensor();
        });
    auto next = arrays.begin();
    const auto take = [&](bool present) { return present ? (next++)->get() : nullptr; };
    const auto values = [](Array *array) { return array != nullptr ? array->values() : std::vector<double>(); };
    RowValues v;
    v.x = values(take(true));
    Array *out = take(true);
    v.weight = values(take(c.weight));
    v.bias = values(take(c.bias));
    v.residual = values(take(c.residual));
    Array *residual_out = take(c.residual);
    v.targets = values(take(t.targets.has_value()));
    Array *scales = take(t.scales.has_value());
    v.scales = values(scales);

    call(c, t, options);
    compute_reference(c, v);
    std::vector<double> scale_slack = v.scales;
    for (double &slack : scale_slack) slack = std::abs(slack) * fp32_slack;
    std::string wrong = out->mismatch(v.out, v.slack);
    if (wrong.empty() && residual_out != nullptr) wrong = residual_out->mismatch(v.residual_out);
    if (wrong.empty() && scales != nullptr) wrong = scales->mismatch(v.scales, scale_slack);
    return wrong.empty() ? "" : concat("an output", wrong, " in ", describe(c));
}

} // namespace sylvite::oracle
