// A user's own losses, in every variant, against float64.
#include "tests/runtime/support.h"

#include <capped_loss.h>
#include <smoothed_loss.h>

#include <numeric>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

double log_sum_exp(const Values &logits) {
    const double peak = std::ranges::max(logits);
    const auto add = [&](double total, double logit) { return total + std::exp(logit - peak); };
    return peak + std::log(std::accumulate(logits.begin(), logits.end(), 0.0, add));
}

/// Rows repeat, so that a large call has few distinct results to work out.
struct LossInputs {
    static constexpr int64_t period = 37;
    int64_t heads, m, n, k;
    Array x, weight;

    LossInputs(sylvite_memory memory, int64_t heads, int64_t m, int64_t n, int64_t k)
        : heads(heads), m(m), n(n), k(k), x(SYLVITE_BF16, {heads, m, k}, memory),
          weight(integers(SYLVITE_BF16, {heads, n, k}, memory, -2, 2)) {
        x.fill([&](int64_t i) { return x_at(i / k % m, i % k); });
    }

    static double x_at(int64_t row, int64_t depth) {
        return static_cast<double>(row % period * (depth + 3) % 7 - 3) / 4;
    }
    static int64_t target_of(int64_t row, int64_t count) { return (count - 1 + row % period * 7919) % count; }

    /// `of_row(products, row)` for each row of each head.
    Values expect(const std::function<double(Values, int64_t)> &of_row) {
        const Values weights = weight.values();
        Values all, row(k);
        for (int64_t i = 0; i < heads * m; i++) {
            for (int64_t depth = 0; depth < k; depth++) row[depth] = x_at(i % m, depth);
            const auto of_head = std::span(weights).subspan(i / m * n * k, n * k);
            all.push_back(i % m < period ? of_row(product_of(row, of_head, 1, n), i % m) : all[i - period]);
        }
        return all;
    }
};

void check_capped(sylvite_memory memory, LossInputs in, int count) {
    constexpr double cap = 6;
    Array bias = integers(SYLVITE_F32, {in.n}, memory, -3, 3), targets(SYLVITE_I32, {in.heads, in.m}, memory);
    targets.fill([&](int64_t i) { return LossInputs::target_of(i % in.m, count); });
    const Values addends = bias.values(), expected = in.expect([&](Values logits, int64_t row) {
        logits.resize(count);
        for (int i = 0; i < count; i++) logits[i] = cap * std::tanh((logits[i] + addends[i]) / cap);
        return log_sum_exp(logits) - logits[LossInputs::target_of(row, count)];
    });
    for (const std::string &variant : variants_for(capped_loss_pipeline(), memory)) {
        CAPTURE(variant, in.heads, in.m, in.n, in.k, count);
        Array out(SYLVITE_F32, {in.heads, in.m}, memory);
        Choice choice;
        Options options = forcing(variant);
        options.choice = &choice;
        check(capped_loss(&in.x.tensor(), &in.weight.tensor(), &bias.tensor(), &targets.tensor(), cap, count,
                          &out.tensor(), &options));
        CHECK_THAT(out.mismatch(expected, Values(expected.size(), 2e-5)), Equals(""));
        CHECK(choice.scratch_bytes <= (size_t{33} << 20));
    }
}

TEST_ON_BOTH(capped_losses, "a loss may have a bias, a soft cap and masked classes") {
    check_capped(memory, {memory, 1, 1, 1, 8}, 1);
    check_capped(memory, {memory, 2, 131, 400, 72}, 400);
    check_capped(memory, {memory, 3, 70, 1001, 200}, 129); // Whole tiles are masked.
    check_capped(memory, {memory, 1, 3, 20011, 16}, 20000);
}

TEST_CASE("its partial totals go in pieces, by batches and by rows", "[gpu]") {
    need_gpu();
    check_capped(SYLVITE_DEVICE, {SYLVITE_DEVICE, 3, 3000, 60001, 8}, 59000);
}

TEST_ON_BOTH(padding_columns, "under a soft cap, zero logits over 5 classes give ln 5") {
    const Array x = constant(SYLVITE_BF16, {1, 3, 64}, memory, 0),
                weight = constant(SYLVITE_BF16, {1, 5, 64}, memory, 1);
    const Array bias = constant(SYLVITE_F32, {5}, memory, 0), targets = constant(SYLVITE_I32, {1, 3}, memory, 4);
    for (const std::string &variant : variants_for(capped_loss_pipeline(), memory)) {
        CAPTURE(variant);
        Array out(SYLVITE_F32, {1, 3}, memory);
        const Options options = forcing(variant);
        check(capped_loss(&x.tensor(), &weight.tensor(), &bias.tensor(), &targets.tensor(), 30, INT32_MAX,
                          &out.tensor(), &options));
        CHECK_THAT(out.mismatch(Values(3, std::log(5)), Values(3, 1e-6)), Equals(""));
    }
}

Tensor without_heads(Tensor tensor) {
    std::shift_left(tensor.shape, tensor.shape + tensor.rank, 1);
    std::shift_left(tensor.strides, tensor.strides + tensor.rank, 1);
    tensor.rank--;
    return tensor;
}

TEST_ON_BOTH(smoothed_losses, "the autoscheduler fuses a temperature, label smoothing, a z-loss and an entropy") {
    constexpr double temperature = 0.75, smoothing = 0.125, z_weight = 0.0625;
    for (const auto &[m, n] : {std::pair<int64_t, int64_t>(1, 5), {300, 1024}, {45, 3001}}) {
        LossInputs in(memory, 1, m, n, 40);
        Array targets(SYLVITE_I64, {m}, memory);
        targets.fill([&](int64_t row) { return LossInputs::target_of(row, in.n); });
        const auto normalise = [&](Values &logits) {
            for (double &logit : logits) logit /= temperature;
            const double lse = log_sum_exp(logits);
            for (double &logit : logits) logit -= lse;
            return lse;
        };
        const Values losses = in.expect([&](Values log_p, int64_t row) {
            const double lse = normalise(log_p), mean = std::reduce(log_p.begin(), log_p.end()) / log_p.size();
            return (smoothing - 1) * log_p[LossInputs::target_of(row, in.n)] - smoothing * mean + z_weight * lse * lse;
        });
        const Values entropies = in.expect([&](Values log_p, int64_t) {
            normalise(log_p);
            const auto add = [](double total, double each) { return total - std::exp(each) * each; };
            return std::accumulate(log_p.begin(), log_p.end(), 0.0, add);
        });
        const Tensor x = without_heads(in.x.tensor()), weight = without_heads(in.weight.tensor());
        for (const std::string &variant : variants_for(smoothed_loss_pipeline(), memory)) {
            CAPTURE(variant, in.m, in.n);
            Array out(SYLVITE_F32, {m}, memory), entropy(SYLVITE_F32, {m}, memory);
            Choice choice;
            Options options = forcing(variant);
            options.choice = &choice;
            check(smoothed_loss(&x, &weight, &targets.tensor(), temperature, smoothing, z_weight, &out.tensor(),
                                &entropy.tensor(), &options));
            CHECK_THAT(out.mismatch(losses, Values(m, 1e-4)), Equals(""));
            CHECK_THAT(entropy.mismatch(entropies, Values(m, 1e-4)), Equals(""));
            CHECK_THAT(choice.variant, !ContainsSubstring("+")); // It is one kernel.
        }
    }
}

} // namespace
} // namespace sylvite::oracle
