// The online softmax: a sum of weight * exp(key - peak), which is rescaled whenever the peak grows.
#include "backend/algorithm/contests.h"
#include "backend/algorithm/identities.h"

namespace sylvite::backend {
namespace {

constexpr std::array finite_orders = {Order::less, Order::equal, Order::greater};

/// The weight of each exponential, if the component is such a sum under this contest's best.
Expr weight_of_terms(const TupleUpdate &update, size_t component, const Contest &contest) {
    const Expr key = variable("fold.key", Float(32)), peak = contest.best, sum = update.state[component];
    const auto next_in = [&](size_t i, Order order) {
        return update.algorithm.replace(decide(update.next[i], contest, order, true), {{contest.key, key}});
    };
    const Expr weight = simplify(update.algorithm.replace(next_in(component, Order::greater), {{sum, 0.0F}}));
    if (update.uses_state(weight)) return {};

    for (const Order order : finite_orders) {
        const Expr grown = order == Order::greater ? key : peak;
        const auto steps_to = [&](size_t i, const Expr &expected) {
            const ExprMap<Expr> tie = {{peak, order == Order::equal ? key : peak}};
            return is_identity(update.algorithm.replace(next_in(i, order), tie),
                               update.algorithm.replace(expected, tie));
        };
        if (!steps_to(update.components_in(peak)[0], grown) ||
            !steps_to(component, sum * exp(peak - grown) + weight * exp(key - grown)))
            return {};
    }
    return update.algorithm.replace(weight, {{key, contest.key}});
}

} // namespace

Expr derive_rescaled_sum(TupleUpdate &update, size_t component) {
    if (update.state[component].type() != Float(32)) return {};
    for (const Contest &contest : contests_in(update, update.next[component])) {
        if (contest.best.as<Variable>() == nullptr || contest.best.type() != Float(32)) continue;
        const Expr weight = weight_of_terms(update, component, contest);
        if (!weight.defined()) continue;
        const Expr initial = update.initial[component], initial_peak = update.with_state(contest.best, update.initial);
        const Expr of_row = update.add({Exponentials{}, contest.key, const_true(), weight});
        const Expr peak = Max::make(initial_peak, field_of(of_row, "peak"));
        const Expr total = field_of(of_row, "sum") * exp(field_of(of_row, "peak") - peak);
        // While the peak is minus infinity, the formula gives NaN unless it guards against that. One step shows which.
        const Expr first = update.with_state(update.at_column(update.next[component], 0), update.initial);
        const Expr value = is_const_zero(initial) ? total : initial * exp(initial_peak - peak) + total;
        return select(update.has_terms(), select(is_nan(first) || peak == Float(32).min(), first, value), initial);
    }
    return {};
}

} // namespace sylvite::backend
