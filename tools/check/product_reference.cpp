// A product's float64 value. Its sums are exact, and the epilogue's additions round to FP32 as the kernels' must, so
// only the activations that use exponentials have a tolerance.
#include "tools/check/numbers.h"
#include "tools/check/product.h"

#include <cfloat>
#include <cmath>
#include <numbers>

namespace sylvite::oracle {
namespace {

double in_fp32(double value) {
    return static_cast<float>(value);
}

double dot(const double *a, const double *b, int64_t length) {
    std::array<double, 8> sums{};
    int64_t k = 0;
    for (; k + 8 <= length; k += 8)
        for (int i = 0; i < 8; i++) sums[i] += a[k + i] * b[k + i];
    double total = 0;
    for (; k < length; k++) total += a[k] * b[k];
    for (const double sum : sums) total += sum;
    return total;
}

/// SiLU and the tanh form of GELU are `x` times the sigmoid of this.
double logit(sylvite_activation activation, double x) {
    // (1 + tanh(u)) / 2 is the sigmoid of 2u. As written it would cancel for negative u, even in float64.
    return activation == SYLVITE_SILU ? x : 2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
}

} // namespace

double activate(sylvite_activation activation, double x) {
    switch (activation) {
    case SYLVITE_RELU: return x < 0 ? 0 : x;
    case SYLVITE_GELU: return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case SYLVITE_GELU_TANH:
    case SYLVITE_SILU: return x / (1 + std::exp(-logit(activation, x)));
    default: return x;
    }
}

double activation_slack(sylvite_activation activation, double x, double y) {
    if (activation <= SYLVITE_RELU) return 0;
    const double underflow = 2 * FLT_TRUE_MIN;
    // 1 + erf is within 1e-6. Past 8 it is 0 or 2 to any precision, so the error must stop growing with x.
    if (activation == SYLVITE_GELU)
        return 0.5e-6 * std::min(std::abs(x), 8.0) + 2 * fp32_rounding * std::abs(y) + underflow;
    // The exponential turns each rounding of its argument into a relative error, which counts where it outweighs the 1.
    const double argument = logit(activation, x), roundings = activation == SYLVITE_SILU ? 2 : 6;
    const double relative = fp32_rounding * (8 + roundings * std::max(-argument, 1.0));
    const bool sigmoid_is_subnormal = argument < std::log(2 * FLT_MIN);
    return (sigmoid_is_subnormal ? 1.001 : relative) * std::abs(y) + underflow;
}

Values product_of(std::span<const double> a, std::span<const double> b, int64_t m, int64_t n) {
    constexpr int64_t panel = 16; // Rows of b, which stay in the cache.
    const int64_t k = m == 0 ? 0 : std::ssize(a) / m;
    Values product(m * n);
    for (int64_t first = 0; first < n; first += panel)
        for (int64_t row = 0; row < m; row++)
            for (int64_t column = first; column < std::min(first + panel, n); column++)
                product[row * n + column] = dot(a.data() + row * k, b.data() + column * k, k);
    return product;
}

Values Product::biased_sums(InputValues &inputs, const std::string &weight, const std::string &bias) const {
    const auto scaled = [&](const std::string &operand, Scale scale, int64_t rows) {
        Values values = inputs[operand];
        const Values &scales = inputs["scale_" + operand];
        for_each_scaled(scale, rows, k, [&](int64_t i, int64_t index) { values[i] *= scales[index]; });
        return values;
    };
    Values sums = product_of(scaled("a", scale_a, m), scaled(weight, scale_b, n), m, n);
    const Values &addends = inputs[bias];
    for (size_t first = 0; !addends.empty() && first < sums.size(); first += addends.size())
        for (size_t i = 0; i < addends.size(); i++) sums[first + i] = in_fp32(sums[first + i] + addends[i]);
    return sums;
}

Expected Product::epilogue(const Values &sums, const Values &addends, const Values &factors) const {
    Expected expected{Values(sums.size()), Values(sums.size())};
    for (size_t i = 0; i < sums.size(); i++) {
        const double activated = activate(activation, sums[i]),
                     slack = activation_slack(activation, sums[i], activated);
        const double factor = factors.empty() ? 1 : factors[i];
        const double out = (activated + (addends.empty() ? 0 : addends[i])) * factor;
        expected.values[i] = slack > 0 ? out : in_fp32(out);
        if (slack > 0) expected.slack[i] = slack * std::abs(factor) + fp32_rounding * std::abs(out) + FLT_TRUE_MIN;
    }
    return expected;
}

} // namespace sylvite::oracle
