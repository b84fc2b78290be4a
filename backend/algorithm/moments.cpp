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
        for (const size_t other : update_.components_in(update_.next[component])) {
            const std::optional<RunningMean> mean = other != component ? as_mean(other) : std::nullopt;
            if (!mean || update_.state[component].type() != Float(32)) continue;
            const Expr own = update_.state[component], initial = update_.initial[component];
            const Expr count = count_after_step(*mean), deviation = sample_ - update_.state[other];
            const Expr growth = deviation * deviation * (count - 1) / count;
            if (steps_to(component, own + growth, *mean)) return final_squares(*mean, initial);
            if (steps_to(component, (own * (count - 1) + growth) / count, *mean)) {
                const Expr squares =
                    final_squares(*mean, is_const_zero(mean->earlier) ? 0.0F : initial * mean->earlier);
                return select(count_of(*mean) > 0, squares / (mean->earlier + count_of(*mean)), initial);
            }
        }
        return {};
    }

private:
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
    [[nodiscard]] bool steps_to(size_t component, const Expr &expected, const RunningMean &mean) const {
        const MaskedStep step = update_.step(component);
        std::vector<Expr> state = update_.state;
        for (const auto &[i, increment] : counters(mean.mask))
            state[i] = update_.initial[i] + cast(increment.type(), steps_) * increment;
        Expr value = update_.with_state(update_.algorithm.replace(step.value, {{mean.sample, sample_}}), state);
        if (is_const_one(mean.mask)) value = update_.at(value, update_.domain[0].min + steps_);
        const auto at_start = [&](const Expr &e) { return update_.algorithm.replace(e, {{steps_, 0}}); };
        return graph_equal(step.mask, mean.mask) && is_identity(value, expected) &&
               is_identity(at_start(value), at_start(expected));
    }

    /// The float values in `e` that read along the RDom, outermost first.
    void find_samples(const Expr &e, std::vector<Expr> &found) const {
        const auto is_sample = [&](const Expr &node) {
            return node.type() == Float(32) && !update_.uses_state(node) && update_.varies(node) && has_access(node);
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
                const RunningMean mean{component, sample, step.mask, cast<float>(start)};
                if (steps_to(component, own + (sample_ - own) / count_after_step(mean), mean)) return mean;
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

    Expr final_squares(const RunningMean &mean, const Expr &initial) {
        Expr squares = field_of(moments_of(mean), "squares");
        if (!is_const_zero(mean.earlier))
            squares += select(count_of(mean) > 0, shift_of(mean) * mean.earlier * share_of(mean) * shift_of(mean), 0);
        return is_const_zero(initial) ? squares : initial + squares;
    }

    TupleUpdate &update_;
    const Expr sample_ = variable("fold.sample", Float(32)), steps_ = variable("fold.steps");
};

} // namespace

Expr derive_moment(TupleUpdate &update, size_t component) {
    return MomentDeriver(update).derive(component);
}

} // namespace sylvite::backend
