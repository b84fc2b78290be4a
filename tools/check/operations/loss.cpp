#include "tools/check/exponentials.h"
#include "tools/check/product.h"

namespace sylvite::oracle {
namespace {

/// Its sums are logits, and each row has a target among them.
struct Classifier : Product {
    static constexpr int64_t ignored = -100;

    /// Some targets are ignored, and some are one past the last class.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = Product::draw_inputs(data, random);
        for (int64_t i = 0; i < m; i++)
            in["targets"].push_back(static_cast<double>(i % 5 == 3 ? ignored : random.below(n + 1)));
        return in;
    }

protected:
    [[nodiscard]] Line row(int64_t index) const { return {index, index * n, 1, n}; }
};

struct LinearCrossEntropy : Classifier {
    bool has_lse = false;

    [[nodiscard]] std::string name() const override { return "linear_cross_entropy"; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const Tensor weight = t.add("b", Role::input, b_type, "nk", b_layout);
        const Tensor targets = t.add("targets", Role::indices, SYLVITE_I64, "m", side_layout);
        const Tensor out = t.add("out", Role::output, SYLVITE_F32, "m", out_layout);
        const OptionalTensor lse = t.add_if(has_lse, "lse", Role::output, SYLVITE_F32, "m", side_layout);
        return [=](const Options &options) { linear_cross_entropy(x, weight, targets, ignored, out, lse, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values logits = biased_sums(in);
        Expected out{Values(m), Values(m)}, lse = out;
        for (int64_t i = 0; i < m; i++) {
            const Denominator d(row(i), logits);
            // A term is rescaled as its thread's peak grows, and as lanes, tiles and warps merge.
            const double slack = d.log_slack + 4 * approximation;
            lse.values[i] = d.peak + d.log_total;
            lse.slack[i] = slack + rounding * std::abs(lse.values[i]);
            const auto target = static_cast<int64_t>(in["targets"][i]);
            if (target == ignored) continue;
            out.values[i] = target >= 0 && target < n ? d.log_total - (logits[row(i).at(target)] - d.peak) : NAN;
            out.slack[i] = slack + 2 * rounding * out.values[i];
        }
        return {{"out", out}, {"lse", lse}};
    }

    void draw_extras(Random &random) override { has_lse = random.coin(); }
    void take_all_extras() override { has_lse = true; }
};

struct LogitGradients : Classifier {
    [[nodiscard]] std::string name() const override { return "logit_gradients"; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("a", Role::input, a_type, "mk", a_layout);
        const Tensor weight = t.add("b", Role::input, b_type, "nk", b_layout);
        const Tensor targets = t.add("targets", Role::indices, SYLVITE_I64, "m", side_layout);
        const Tensor lse = t.add("lse", Role::input, SYLVITE_F32, "m", side_layout);
        const Tensor upstream = t.add("upstream", Role::input, SYLVITE_F32, "m", side_layout);
        const Tensor out = t.add("out", Role::output, out_type, "mn", out_layout);
        return [=](const Options &options) { logit_gradients(x, weight, targets, lse, upstream, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values logits = biased_sums(in);
        Expected out{Values(m * n), Values(m * n)};
        for (int64_t i = 0; i < m; i++) {
            const double lse = in["lse"][i], upstream = in["upstream"][i];
            const auto target = static_cast<int64_t>(in["targets"][i]);
            for (int64_t column = 0; column < n && upstream != 0; column++) {
                const int64_t at = row(i).at(column);
                const double exponent = logits[at] > lse ? 0 : logits[at] - lse, probability = std::exp(exponent);
                const double error = probability < 2 * FLT_MIN ? 2 * FLT_MIN : probability * exp_error(exponent);
                out.values[at] = (probability - (column == target ? 1 : 0)) * upstream;
                out.slack[at] = error * std::abs(upstream) + 2 * rounding * std::abs(out.values[at]);
            }
        }
        return {{"out", out}};
    }

    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = Classifier::draw_inputs(data, random);
        const Values logits = biased_sums(in);
        for (int64_t i = 0; i < m; i++) {
            const Denominator d(row(i), logits);
            in["lse"].push_back(d.peak + d.log_total);
        }
        in["upstream"] = random.many_of({0, 1, -2, 0.375, 1000}, m);
        return in;
    }
};

} // namespace

void describe_loss(Catalog &catalog) {
    for (const sylvite_type type : halves) {
        catalog.add_calls(all_in<LinearCrossEntropy>(type));
        catalog.add_calls(all_in<LogitGradients>(type));
    }
}

} // namespace sylvite::oracle
