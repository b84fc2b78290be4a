#include "tools/check/product.h"

#include "abi/text.h"

#include <array>
#include <cmath>
#include <numbers>
#include <random>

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

/// Calls `make(type, shape, layout)` for each of the product's tensors, in the order of `Operands`.
template <class Make>
Operands make_operands(const Product &p, Make make) {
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

class Trial {
public:
    Trial(const Product &product, sylvite_memory memory, unsigned seed)
        : p_(product), random_(seed),
          operands_(
              make_operands(product, [&](sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout) {
                  return arrays_.emplace_back(std::make_unique<Array>(type, shape, memory, layout))->tensor();
              })) {}

    std::string run(const Options &options) {
        // Small enough that FP8 tensor cores, too, add them exactly.
        std::vector<double> a = draw(true, {-2, -1, 0, 1, 2, 1, -1}), b = draw(true, {-2, -1, 0, 1, 2, 3});
        Array &out = *arrays_.at(next_++);
        const std::vector<double> bias = draw(p_.bias_type != 0, {-3, -1, 0, 2, 5}),
                                  residual = draw(p_.residual, {-4, 1, 2, 7});
        apply(p_.scale_a, draw(p_.scale_a != Scale::none, {0.25, 0.5, 1, 1.5, 2}), a, p_.m);
        apply(p_.scale_b, draw(p_.scale_b != Scale::none, {0.25, 0.5, 0.75, 1, 2}), b, p_.n);
        const std::vector<double> scale_result = draw(p_.scale_result, {0.25, 0.5, 4});
        std::vector<double> up = draw(p_.is_gated(), {-2, -1, 0, 1, 2});
        const std::vector<double> up_bias = draw(p_.is_gated() && p_.bias_type != 0, {-2, 0, 1, 3});
        if (p_.is_gated()) apply(p_.scale_b, draw(p_.scale_b != Scale::none, {0.25, 0.5, 1, 1.25}), up, p_.n);
        call(p_, operands_, options);

        std::vector<double> expected(out.size()), slack(p_.activation > SYLVITE_RELU || p_.is_gated() ? out.size() : 0);
        double amax = 0;
        for (int64_t i = 0; i < out.size(); i++) {
            const int64_t row = i / p_.n, column = i % p_.n, b_row = p_.shares_b ? column : row / p_.m * p_.n + column;
            const double sum = dot(a.data() + row * p_.k, b.data() + b_row * p_.k) + (bias.empty() ? 0 : bias[column]);
            const double result = activate(p_.activation, sum) + (residual.empty() ? 0 : residual[i]);
            amax = std::max(amax, std::abs(result));
            const double factor = p_.is_gated() ? dot(a.data() + row * p_.k, up.data() + column * p_.k) +
                                                      (up_bias.empty() ? 0 : up_bias[column])
                                  : scale_result.empty() ? 1
                                                         : scale_result[0];
            expected[i] = result * factor;
            if (!slack.empty()) slack[i] = 1e-6 * (std::abs(sum) + std::abs(result)) * std::abs(factor);
        }
        if (const std::string wrong = out.mismatch(expected, slack); !wrong.empty()) return "out" + wrong;
        const std::string wrong = p_.amax ? arrays_.at(next_)->mismatch({amax}) : "";
        return wrong.empty() ? "" : "amax" + wrong;
    }

private:
    /// Fills the next array, if there is to be one.
    std::vector<double> draw(bool present, const std::vector<double> &choices) {
        if (!present) return {};
        Array &array = *arrays_.at(next_++);
        std::vector<double> values(array.size());
        for (double &value : values) value = choices[random_() % choices.size()];
        array.fill(values);
        return values;
    }

    void apply(Scale scale, const std::vector<double> &scales, std::vector<double> &operand, int64_t rows) const {
        for (int64_t row = 0; scale != Scale::none && row < rows; row++)
            for (int64_t k = 0; k < p_.k; k++) operand[row * p_.k + k] *= scales[scale_index(scale, row, k, p_.k)];
    }

    [[nodiscard]] double dot(const double *a, const double *b) const {
        std::array<double, 4> sums{};
        for (int64_t k = 0; k + 4 <= p_.k; k += 4)
            for (size_t i = 0; i < 4; i++) sums[i] += a[k + i] * b[k + i];
        for (int64_t k = p_.k / 4 * 4; k < p_.k; k++) sums[0] += a[k] * b[k];
        return sums[0] + sums[1] + sums[2] + sums[3];
    }

    const Product &p_;
    std::minstd_rand random_;
    std::vector<std::unique_ptr<Array>> arrays_;
    size_t next_ = 0;
    Operands operands_;
};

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

double activate(sylvite_activation activation, double x) {
    switch (activation) {
    case SYLVITE_RELU: return x < 0 ? 0 : x;
    case SYLVITE_GELU: return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
    case SYLVITE_GELU_TANH:
        return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case SYLVITE_SILU: return x / (1 + std::exp(-x));
    default: return x;
    }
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

std::string verify(const Product &product, sylvite_memory memory, const Options &options, unsigned seed) {
    const std::string wrong = Trial(product, memory, seed).run(options);
    return wrong.empty() ? "" : concat(wrong, " in ", describe(product));
}

} // namespace sylvite::oracle
