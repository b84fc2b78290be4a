#include "abi/text.h"
#include "tools/check/exponentials.h"

namespace sylvite::oracle {
namespace {

struct Softmax : RowCall {
    bool is_log = false;

    [[nodiscard]] std::string name() const override { return concat(is_log ? "log_" : "", "softmax, dim ", dim()); }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input, type, "rc", layout);
        const Tensor out = t.add("out", Role::output, type, "rc", out_layout);
        return [=, *this](const Options &options) { (is_log ? log_softmax : softmax)(x, dim(), out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values &x = in["x"];
        Values out(x.size()), slack(x.size());
        for (const Line &line : lines()) {
            const Denominator d(line, x);
            for (int64_t n = 0; n < line.count; n++) {
                const int64_t i = line.at(n);
                const double shifted = x[i] - d.peak;
                if (is_log) {
                    out[i] = shifted - d.log_total;
                    slack[i] = d.log_slack + 2 * rounding * std::abs(out[i]);
                } else {
                    out[i] = std::exp(shifted) / d.total;
                    const double flushed = std::exp(shifted) < 2 * FLT_MIN ? out[i] : 0;
                    slack[i] = out[i] * (d.error + exp_error(shifted) + approximation) + flushed + underflow;
                }
            }
        }
        return {{"out", {out, slack}}};
    }
};

struct CrossEntropy : RowCall {
    static constexpr int64_t ignored = -100;

    [[nodiscard]] std::string name() const override { return "cross_entropy"; }
    [[nodiscard]] bool needs_elements() const override { return true; }

    [[nodiscard]] Launch bind(Binder &t) const override {
        const Tensor x = t.add("x", Role::input, type, "rc", layout);
        const Tensor out = t.add("out", Role::output, SYLVITE_F32, "r", out_layout);
        const Tensor targets = t.add("targets", Role::indices, SYLVITE_I64, "r", {});
        return [=](const Options &options) { cross_entropy(x, targets, ignored, out, options); };
    }

    [[nodiscard]] Outputs reference(InputValues &in) const override {
        const Values &x = in["x"], &targets = in["targets"];
        Values out(rows), slack(rows);
        for (const Line &line : lines()) {
            const auto target = static_cast<int64_t>(targets[line.index]);
            if (target == ignored) continue;
            const Denominator d(line, x);
            out[line.index] = target >= 0 && target < columns ? d.log_total - (x[line.at(target)] - d.peak) : NAN;
            slack[line.index] = d.log_slack + 2 * rounding * out[line.index];
        }
        return {{"out", {out, slack}}};
    }

    /// Some targets are ignored, and some are one past the last class.
    [[nodiscard]] InputValues draw_inputs(Data data, Random &random) const override {
        InputValues in = RowCall::draw_inputs(data, random);
        for (int64_t i = 0; i < rows; i++)
            in["targets"].push_back(static_cast<double>(i % 5 == 3 ? ignored : random.below(columns + 1)));
        return in;
    }
};

} // namespace

void describe_softmax(Catalog &catalog) {
    catalog.add_calls(Combinations<Softmax>()
                          .with(&Softmax::is_log, {false, true})
                          .with(&Softmax::type, floats)
                          .with(&Softmax::along, {Along::rows, Along::columns}));
    catalog.add_calls(Combinations<CrossEntropy>().with(&CrossEntropy::type, floats));

    catalog.add_mode<Softmax>("softmax");
    catalog.add_mode<Softmax>("log-softmax").is_log = true;
    catalog.add_mode<CrossEntropy>("cross-entropy");
}

} // namespace sylvite::oracle
