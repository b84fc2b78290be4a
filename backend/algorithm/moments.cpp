// Welford's method in any spelling: the update must equal its step, for some sample and some count.
#include "backend/algorithm/identities.h"
#include "backend/algorithm/tuple_update.h"

namespace sylvite::backend {
namespace {

struct RunningMean {
    size_t component;
    Expr sample, mask;
    Expr earlier; // How many samples the initial values stand for, as a float.
};

class MomentDeriver {
public:
    explicit MomentDeriver(TupleUpdate &update) : update_(update) {}

    Expr derive(size_t component) {
        if (const std::optional<RunningMean> mean = as_mean(component)) return final_mean(*mean);
        if (update_.state[component].type() != Float(32)) return {};
        std::vector<RunningMean> means;
        for (const size_t other : update_.components_in(update_.next[component]))
            if (const std::optional<RunningMean> mean = as_mean(other)) means.push_back(*mean);
        // A variance uses one mean, and a covariance two.
        return means.empty() ? Expr() : derive_comoment(component, means.front(), means.back());
    }

private:
    /// The sum of the products of two samples' deviations, or its mean.
    Expr derive_comoment(size_t component, const RunningMean &a, const RunningMean &b) {
        if (!graph_equal(a.mask, b.mask) || !is_identity(a.earlier, b.earlier)) return {};
        const Expr own = update_.state[component], initial = update_.initial[component], count = count_after_step(a);
        const auto deviation = [&](const RunningMean &mean) { return mean.sample - update_.state[mean.component]; };
        const Expr growth = deviation(a) * deviation(b) * (count - 1) / count;
        if (steps_to(component, own + growth, a.mask)) return final_comoment(a, b, initial);
        if (!steps_to(component, (own * (count - 1) + growth) / count, a.mask)) return {};
        const Expr sum = final_comoment(a, b, is_const_zero(a.earlier) ? 0.0F : initial * a.earlier);
        return select(count_of(a) > 0, sum / (a.earlier + count_of(a)), initial);
    }

    /// The components that go up by a constant wherever `mask` holds.
    [[nodiscard]] std::map<size_t, Expr> counters(const Expr &mask) const {
        std::map<size_t, Expr> found;
        for (size_t i = 0; i < update_.state.size(); i++)
            if (const Expr step = update_.addend(i);
                step.defined() && is_const(step) && graph_equal(update_.step(i).mask, mask))
                found[i] = step;
        return found;
    }

    [[nodiscard]] Expr count_after_step(const RunningMean &mean) const {
        return mean.earlier + cast<float>(steps_) + 1;
    }

    /// Whether the component's update is `expected`: after any number of steps, and after none.
    [[nodiscard]] bool steps_to(size_t component, const Expr &expected, const Expr &mask) const {
        const MaskedStep step = update_.step(component);
        const auto holds_after = [&](const Expr &steps) {
            std::vector<Expr> state = update_.state;
            for (const auto &[i, increment] : counters(mask))
                state[i] = update_.initial[i] + cast(increment.type(), steps) * increment;
            const auto then = [&](const Expr &e) {
                const Expr value = update_.algorithm.replace(update_.with_state(e, state), {{steps_, steps}});
                return is_const_one(mask) ? update_.at(value, update_.domain[0].min + steps) : value;
            };
            return is_identity(then(step.value), then(expected));
        };
        return graph_equal(step.mask, mask) && holds_after(steps_) && holds_after(0);
    }

    /// The float values in `e` that vary along the RDom, outermost first.
    void find_samples(const Expr &e, std::vector<Expr> &found) const {
        const auto is_sample = [&](const Expr &node) {
            return node.type() == Float(32) && !update_.uses_state(node) && update_.varies(node);
        };
        for (const Expr &sample : find_outermost(e, is_sample)) {
            if (std::ranges::any_of(found, [&](const Expr &known) { return graph_equal(known, sample); })) continue;
            found.push_back(sample);
            for (const Expr &child : children(sample)) find_samples(child, found);
        }
    }

    [[nodiscard]] std::optional<RunningMean> as_mean(size_t component) const {
        const MaskedStep step = update_.step(component);
        const Expr own = update_.state[component], first = update_.domain[0].min;
        if (own.type() != Float(32)) return std::nullopt;
        // The count is kept in a component, from 0 or from 1, or else it follows from the RVar.
        std::vector<Expr> samples, starts = {0, 1, first};
        for (const auto &[i, increment] : counters(step.mask))
            starts.insert(starts.end(), {update_.initial[i], update_.initial[i] - 1});
        find_samples(step.value, samples);
        for (const Expr &sample : samples) {
            for (const Expr &start : starts) {
                RunningMean mean{component, sample, step.mask, cast<float>(start)};
                if (steps_to(component, own + (sample - own) / count_after_step(mean), step.mask)) return mean;
            }
        }
        return std::nullopt;
    }

    Expr moments_of(const RunningMean &mean) { return update_.add({Moments{}, mean.sample, mean.mask}); }
    Expr count_of(const RunningMean &mean) { return field_of(moments_of(mean), "count"); }

    // The initial values are joined to the row's by the formulas of Chan, Golub and LeVeque.

    Expr shift_of(const RunningMean &mean) {
        return field_of(moments_of(mean), "mean") - update_.initial[mean.component];
    }
    Expr share_of(const RunningMean &mean) { return count_of(mean) / (mean.earlier + count_of(mean)); }

    Expr final_mean(const RunningMean &mean) {
        const Expr initial = update_.initial[mean.component];
        return select(count_of(mean) > 0,
                      is_const_zero(mean.earlier) ? field_of(moments_of(mean), "mean")
                                                  : initial + shift_of(mean) * share_of(mean),
                      initial);
    }

    Expr final_comoment(const RunningMean &a, const RunningMean &b, const Expr &initial) {
        const auto deviation = [&](const RunningMean &mean) {
            return mean.sample - field_of(moments_of(mean), "mean");
        };
        Expr sum = field_of(moments_of(a), "squares");
        if (a.component != b.component) {
            const Expr product = deviation(a) * deviation(b);
            sum = update_.add({Fold::sum, is_const_one(a.mask) ? product : select(a.mask, product, 0)});
        }
        if (!is_const_zero(a.earlier))
            sum += select(count_of(a) > 0, shift_of(a) * a.earlier * share_of(a) * shift_of(b), 0);
        return is_const_zero(initial) ? sum : initial + sum;
    }

    TupleUpdate &update_;
    const Expr steps_ = variable("fold.steps");
};

} // namespace

Expr derive_moment(TupleUpdate &update, size_t component) {
    return MomentDeriver(update).derive(component);
}

} // namespace sylvite::backend
