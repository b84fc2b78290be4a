// The sum of exp(x - peak) in float64, and the error that FP32 arithmetic may add.
#pragma once
#include "tools/check/folds.h"

namespace sylvite::oracle {

/// Relative. The subtraction, the product with log2(e) and that constant each round the argument.
inline double exp_error(double argument) {
    return approximation + 3 * rounding * std::abs(argument);
}

/// The sum of exp(x - peak) along a line.
struct Denominator {
    double peak, total, log_total;
    double error, log_slack; // The first is relative.

    Denominator(const Line &line, const Values &x) : peak(maximum(line, [&](int64_t i) { return x[i]; })) {
        const Sum found = sum(line, [&](int64_t i) { return std::exp(x[i] - peak); });
        total = found.value;
        log_total = std::log(total);
        // Weighted by their shares, the arguments are no further from 0 than the logarithm of their number.
        error = found.slack / total + exp_error(std::log(line.count));
        log_slack = error + approximation * std::max(log_total, 1.0);
    }
};

} // namespace sylvite::oracle
