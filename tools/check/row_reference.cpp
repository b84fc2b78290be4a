// A row operation's float64 value, and the error that FP32 arithmetic may add to each element. The bounds count
// roundings: one for an addition or a product, and four (two ulps) for an approximate exp, sqrt or reciprocal.
#include "tools/check/numbers.h"
#include "tools/check/rows.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace sylvite::oracle {
namespace {

using Op = RowOperation;

constexpr double rounding = fp32_rounding, approximation = 4 * rounding;
constexpr double underflow = FLT_TRUE_MIN; // The most that rounding adds to a subnormal.
constexpr double least_amax = 1e-30;

/// The elements of one row, one column, or everything.
struct Line {
    int64_t index, first, step, count;

    [[nodiscard]] int64_t at(int64_t i) const { return first + i * step; }
};

std::vector<Line> lines_of(const RowCase &c) {
    if (c.along == Along::everything) return {{0, 0, 1, c.rows * c.columns}};
    std::vector<Line> lines;
    for (int64_t i = 0; i < (c.along == Along::rows ? c.rows : c.columns); i++)
        lines.push_back(c.along == Along::rows ? Line{i, i * c.columns, 1, c.columns} : Line{i, i, c.columns, c.rows});
    return lines;
}

/// NaN wins.
double greater(double a, double b) {
    return std::isnan(b) || b > a ? b : a;
}

template <class Term>
double maximum(const Line &line, Term term) {
    double largest = -INFINITY;
    for (int64_t i = 0; i < line.count; i++) largest = greater(largest, term(line.at(i)));
    return largest;
}

struct Sum {
    double value = 0, slack = 0;
};

/// An FP32 sum is a tree of running totals, each of 512 terms at most, and about as large as its share of the sum or as
/// the largest term. Its roundings are independent, and grow as the root of their number. But terms that are nearly
/// equal all round the same way, so theirs add up, though to no more than those terms themselves.
template <class Term>
Sum sum(const Line &line, Term term) {
    const auto run = static_cast<double>(std::min<int64_t>(line.count, 512));
    double total = 0, magnitudes = 0, largest = 0, previous = NAN, alike = 0, alike_magnitudes = 0;
    for (int64_t i = 0; i < line.count; i++) {
        const double value = term(line.at(i)), size = std::abs(value);
        total += value;
        magnitudes += size;
        largest = std::max(largest, size);
        if (std::abs(value - previous) < run * rounding * size) {
            alike += 1 / static_cast<double>(line.count);
            alike_magnitudes += size;
        }
        previous = value;
    }
    const double one_rounding = rounding * std::max(std::abs(total), largest);
    const double independent = 3 * rounding * magnitudes + 2 * std::sqrt(run) * one_rounding;
    return {total, independent + std::min(alike * run / 2 * one_rounding, alike_magnitudes)};
}

void reduce_line(const RowCase &c, const Line &line, RowValues &v) {
    const double sign = c.reduction == SYLVITE_MIN ? -1 : 1;
    const auto term = [&](int64_t i) { return c.reduction == SYLVITE_AMAX ? std::abs(v.x[i]) : sign * v.x[i]; };
    if (c.reduction <= SYLVITE_MEAN) {
        const double divisor = c.reduction == SYLVITE_MEAN ? static_cast<double>(line.count) : 1;
        const Sum total = sum(line, term);
        v.out[line.index] = total.value / divisor;
        v.slack[line.index] = total.slack / divisor + (c.reduction == SYLVITE_MEAN ? underflow : 0);
    } else {
        v.out[line.index] = line.count == 0 ? 0 : sign * maximum(line, term);
    }
}

/// Relative. The subtraction, the product with log2(e) and that constant each round the argument.
double exp_error(double argument) {
    return approximation + 3 * rounding * std::abs(argument);
}

void softmax_line(const RowCase &c, const Line &line, RowValues &v) {
    const double peak = maximum(line, [&](int64_t i) { return v.x[i]; });
    const Sum total = sum(line, [&](int64_t i) { return std::exp(v.x[i] - peak); });
    const double log_total = std::log(total.value);
    // Weighted by their shares, the arguments are no further from 0 than the logarithm of their number.
    const double total_error = total.slack / total.value + exp_error(std::log(line.count));
    const double log_slack = total_error + approximation * std::max(log_total, 1.0);

    if (c.operation == Op::cross_entropy) {
        const auto target = static_cast<int64_t>(v.targets[line.index]);
        if (target == ignored_target) return;
        const bool is_class = target >= 0 && target < line.count;
        v.out[line.index] = is_class ? log_total - (v.x[line.at(target)] - peak) : NAN;
        v.slack[line.index] = log_slack + 2 * rounding * v.out[line.index];
        return;
    }
    for (int64_t n = 0; n < line.count; n++) {
        const int64_t i = line.at(n);
        const double shifted = v.x[i] - peak;
        if (c.operation == Op::log_softmax) {
            v.out[i] = shifted - log_total;
            v.slack[i] = log_slack + 2 * rounding * std::abs(v.out[i]);
        } else {
            v.out[i] = std::exp(shifted) / total.value;
            const double flushed = std::exp(shifted) < 2 * FLT_MIN ? v.out[i] : 0;
            v.slack[i] = v.out[i] * (total_error + exp_error(shifted) + approximation) + flushed + underflow;
        }
    }
}

/// The mean, and its error. In FP32 the kernels measure that error and remove it, which leaves the measurement's.
Sum mean_of(const RowCase &c, const Line &line, const std::vector<double> &x) {
    if (c.operation != Op::layer_norm) return {};
    const auto count = static_cast<double>(line.count);
    const double mean = sum(line, [&](int64_t i) { return x[i]; }).value / count;
    const Sum centred = sum(line, [&](int64_t i) { return x[i] - mean; });
    // 16-bit values far from 0 have few bits, so their running totals are exact, and only the tree above them rounds.
    const double from_offset = c.type == SYLVITE_F32 ? 0 : 4 * rounding * std::abs(mean);
    return {mean, centred.slack / count + from_offset + underflow};
}

void normalise_line(const RowCase &c, const Line &line, const std::vector<double> &x, RowValues &v) {
    const auto count = static_cast<double>(line.count);
    const Sum mean = mean_of(c, line, x);
    const Sum squares = sum(line, [&](int64_t i) { return (x[i] - mean.value) * (x[i] - mean.value); });
    const double variance = squares.value / count + norm_eps, deviation = std::sqrt(variance);
    // Relative. The root halves the error of what is under it: the sum, the squares, the division and eps.
    const double variance_error = (squares.slack / count + mean.slack * mean.slack) / variance + 2 * approximation;
    const double error = variance_error / 2 + 2 * approximation + 3 * rounding;
    for (int64_t n = 0; n < line.count; n++) {
        const int64_t i = line.at(n);
        const double weight = c.weight ? v.weight[n] : 1, weighted = (x[i] - mean.value) / deviation * weight;
        v.out[i] = weighted + (c.bias ? v.bias[n] : 0);
        v.slack[i] = error * std::abs(weighted) + std::abs(weight) * (mean.slack / deviation + underflow) +
                     rounding * std::abs(v.out[i]) + underflow * (1 + 1 / deviation);
    }
}

/// Calls `visit(element, scale)` with the index of each element, and of its scale.
template <class Visit>
void for_each_scaled(const RowCase &c, Visit visit) {
    const auto [rows, columns] = scale_block(c);
    const int64_t across = scales_shape(c)[1];
    for (int64_t row = 0; row < c.rows; row++) {
        int64_t scale = row / rows * across;
        for (int64_t first = 0; first < c.columns; first += columns, scale++)
            for (int64_t i = first; i < std::min(first + columns, c.columns); i++) visit(row * c.columns + i, scale);
    }
}

void quantize_out(const RowCase &c, RowValues &v) {
    const std::vector<int64_t> shape = scales_shape(c);
    v.scales.assign(shape[0] * shape[1], least_amax);
    v.scale_slack.assign(v.scales.size(), 0);
    for_each_scaled(c, [&](int64_t i, int64_t scale) {
        v.scales[scale] = greater(v.scales[scale], std::abs(v.out[i]));
        v.scale_slack[scale] = std::max(v.scale_slack[scale], v.slack[i]);
    });
    for (size_t i = 0; i < v.scales.size(); i++) {
        v.scale_slack[i] = (v.scale_slack[i] + approximation * v.scales[i]) / largest(c.other);
        v.scales[i] /= largest(c.other);
    }
    for_each_scaled(c, [&](int64_t i, int64_t scale) {
        v.out[i] /= v.scales[scale];
        const double size = std::abs(v.out[i]);
        v.slack[i] = (v.slack[i] + size * v.scale_slack[scale]) / v.scales[scale] + size * approximation;
    });
}

} // namespace

void compute_reference(const RowCase &c, RowValues &v) {
    const std::vector<Line> lines = lines_of(c);
    v.out = c.gives_totals() ? std::vector<double>(lines.size()) : v.x;
    v.slack.assign(v.out.size(), 0);
    v.residual_out = v.residual;
    for (size_t i = 0; i < v.residual.size(); i++)
        v.residual_out[i] = rounded(c.type, rounded(SYLVITE_F32, v.x[i] + v.residual[i]));
    for (const Line &line : lines) {
        if (c.operation == Op::reduce) {
            reduce_line(c, line, v);
        } else if (c.operation <= Op::cross_entropy) {
            softmax_line(c, line, v);
        } else if (c.normalises()) {
            normalise_line(c, line, c.residual ? v.residual_out : v.x, v);
        }
    }
    if (c.quantizes()) quantize_out(c, v);
    if (c.operation == Op::dequantize)
        for_each_scaled(c,
                        [&](int64_t i, int64_t scale) { v.out[i] = rounded(SYLVITE_F32, v.x[i] * v.scales[scale]); });
}

} // namespace sylvite::oracle
