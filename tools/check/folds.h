// Folds along a line in float64, and the error that FP32 arithmetic may add. The row operations' bounds count
// roundings: one for an addition or a product, and four (two ulps) for an approximate exp, sqrt or reciprocal.
#pragma once
#include "tools/check/numbers.h"
#include "tools/check/rows.h"

#include <algorithm>
#include <cfloat>

namespace sylvite::oracle {

constexpr double rounding = fp32_rounding, approximation = 4 * rounding;
constexpr double underflow = FLT_TRUE_MIN; // The most that rounding adds to a subnormal.

/// NaN wins.
inline double greater(double a, double b) {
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

} // namespace sylvite::oracle
