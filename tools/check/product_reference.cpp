// A product's float64 value. Its sums are exact, and the epilogue's additions round to FP32 as the kernels' must, so
// only the activations that use exponentials have a tolerance.
#include "abi/text.h"
#include "tools/check/numbers.h"
#include "tools/check/product.h"

#include <cfloat>
#include <cmath>

namespace sylvite::oracle {
namespace {

using Values = std::vector<double>;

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

void apply(Scale scale, const Values &scales, Values &operand, int64_t rows, int64_t k) {
    constexpr int64_t block = 128;
    for (int64_t row = 0; !scales.empty() && row < rows; row++) {
        for (int64_t first = 0; first < k; first += block) {
            const double factor = scales[scale_index(scale, row, first, k)];
            for (int64_t i = first; i < std::min(first + block, k); i++) operand[row * k + i] *= factor;
        }
    }
}

/// For every batch, in the output's order.
Values biased_sums(const Product &p, std::span<const double> a, std::span<const double> b, const Values &bias) {
    int64_t batches = 1;
    for (const int64_t size : p.batch) batches *= size;
    Values all;
    for (int64_t batch = 0; batch < batches; batch++) {
        const Values sums = product_of(a.subspan(batch * p.m * p.k, p.m * p.k),
                                       b.subspan(p.shares_b ? 0 : batch * p.n * p.k, p.n * p.k), p.m, p.n);
        all.insert(all.end(), sums.begin(), sums.end());
    }
    for (size_t first = 0; !bias.empty() && first < all.size(); first += bias.size())
        for (size_t i = 0; i < bias.size(); i++) all[first + i] = in_fp32(all[first + i] + bias[i]);
    return all;
}

/// The error that docs/numerics.md allows an activation, for the input `x` and the result `y`.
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

struct Expected {
    Values out, slack;
    double amax = 0;
};

Expected expected_of(const Product &p, ProductValues v) {
    apply(p.scale_a, v.scale_a, v.a, p.m, p.k);
    apply(p.scale_b, v.scale_b, v.b, p.n, p.k);
    apply(p.scale_b, v.scale_up, v.up, p.n, p.k);
    Expected expected{biased_sums(p, v.a, v.b, v.bias), {}};
    expected.slack.resize(expected.out.size());
    const Values up = p.is_gated() ? biased_sums(p, v.a, v.up, v.up_bias) : Values();
    const double scale_result = p.scale_result ? v.scale_result[0] : 1;
    for (size_t i = 0; i < expected.out.size(); i++) {
        const double sum = expected.out[i], activated = activate(p.activation, sum);
        const double slack = activation_slack(p.activation, sum, activated);
        const double result = activated + (p.residual ? v.residual[i] : 0);
        if (std::isnan(result) || std::abs(result) > expected.amax) expected.amax = std::abs(result);

        const double factor = p.is_gated() ? up[i] : scale_result, out = result * factor;
        expected.out[i] = slack > 0 ? out : in_fp32(out);
        if (slack > 0) expected.slack[i] = slack * std::abs(factor) + fp32_rounding * std::abs(out) + FLT_TRUE_MIN;
    }
    return expected;
}

} // namespace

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

std::string verify(const Product &product, Testbed &testbed, const Options &options, unsigned seed, Data data) {
    testbed.clear();
    const Operands t = make_operands(product, [&](const auto &...description) { return testbed.add(description...); });
    Random random(seed);
    ProductValues v = draw_values(product, data, random);
    testbed.fill(t.a, v.a);
    testbed.fill(t.b, v.b);
    testbed.fill(t.bias, v.bias);
    testbed.fill(t.residual, v.residual);
    testbed.fill(t.scale_a, v.scale_a);
    testbed.fill(t.scale_b, v.scale_b);
    testbed.fill(t.scale_result, v.scale_result);
    testbed.fill(t.up, v.up);
    testbed.fill(t.up_bias, v.up_bias);
    testbed.fill(t.scale_up, v.scale_up);
    testbed.upload(options.stream);
    call(product, t, options);

    const Expected expected = expected_of(product, std::move(v));
    std::string wrong = testbed.mismatch("out", t.out, expected.out, expected.slack);
    wrong += testbed.mismatch("amax", t.amax, {expected.amax});
    return wrong.empty() ? "" : concat(wrong, describe(product), ", data ", name_of(data), ", seed ", seed);
}

std::string verify(const Product &product, sylvite_memory memory, const Options &options, unsigned seed, Data data) {
    Testbed testbed(memory);
    return verify(product, testbed, options, seed, data);
}

} // namespace sylvite::oracle
