// An update that only compares a key with the best so far is known by what it does in each of their six orders.
#include "backend/algorithm/contests.h"

namespace sylvite::backend {
namespace {

/// When a component takes a new value, and which.
struct Choices {
    std::array<bool, 6> takes_in{};
    MaskedStep taken;

    [[nodiscard]] bool takes(Order order) const { return takes_in.at(static_cast<size_t>(order)); }
    [[nodiscard]] bool ranks_numbers_as(const Choices &other) const {
        return takes(Order::less) == other.takes(Order::less) && takes(Order::greater) == other.takes(Order::greater) &&
               graph_equal(taken.mask, other.taken.mask);
    }
};

class SelectionDeriver {
public:
    SelectionDeriver(TupleUpdate &update, size_t component, const Contest &contest)
        : update_(update), component_(component), contest_(contest), initial_(update.initial), next_(update.next) {
        peel_first_step();
    }

    Expr derive() {
        const std::optional<Choices> own = choices_of(component_), leader = choices_of_best();
        if (!own || !leader || own->takes(Order::less) == own->takes(Order::greater) ||
            !own->ranks_numbers_as(*leader) || !ties_go_by_index(*leader))
            return {};
        own_ = *own;
        if (!contest_.key.type().is_float()) return against_initial(select_with(Selection::Nans::lose));
        return derive_with_nans(*leader);
    }

private:
    Expr derive_with_nans(const Choices &leader) {
        using Nans = Selection::Nans;
        const auto does = [](const Choices &choices, bool takes_nan, bool replaces_nan) {
            return choices.takes(Order::key_is_nan) == takes_nan && choices.takes(Order::best_is_nan) == replaces_nan;
        };
        const bool takes_later_nans = own_.takes(Order::both_are_nan);
        const bool ignores_nans = does(own_, false, false) && !takes_later_nans;
        const bool yields_to_nans = does(own_, true, true) && takes_later_nans;
        const bool nan_stays_best = does(leader, true, false);

        if (ignores_nans && does(leader, false, false)) return against_initial(select_with(Nans::lose));
        if (does(own_, true, false) && nan_stays_best)
            return against_initial(select_with(takes_later_nans ? Nans::last_wins : Nans::first_wins));
        if (ignores_nans && nan_stays_best) { // Nothing is taken from the first NaN on.
            const Expr first = select_with(Nans::first_wins);
            const Expr before = select_beside_nan(first, update_.rvar() < coordinate_of(first));
            return select(found_nan(first), against_initial(before), against_initial(first));
        }
        if (yields_to_nans && does(leader, true, true)) { // Each NaN starts the search again.
            const Expr last = select_with(Nans::last_wins);
            const Expr after = select_beside_nan(last, update_.rvar() > coordinate_of(last));
            return select(found_nan(last), select(found(after), taken_from(after), taken_from(last)),
                          against_initial(last));
        }
        if (yields_to_nans && nan_stays_best && is_const_one(own_.taken.mask)) { // From the first NaN on, all is taken.
            const Expr first = select_with(Nans::first_wins);
            const Expr at_end = update_.at_column(own_.taken.value, update_.domain[0].extent - 1);
            const Expr met_nan = found_nan(first) || is_nan(update_.with_state(contest_.best, initial_));
            return select(update_.has_terms(), select(met_nan, at_end, against_initial(first)), initial_[component_]);
        }
        return {};
    }

    /// A first step that differs, as in `r == 0 || key > best`, gives the initial values. Taking it again does nothing.
    void peel_first_step() {
        const Expr first = update_.domain[0].min;
        const auto is_first = [&](const Expr &e) {
            const auto *test = e.as<EQ>();
            return test != nullptr && equal(test->a, update_.rvar()) && equal(simplify(test->b), first);
        };
        ExprMap<Expr> never;
        for (const Expr &value : next_)
            for (const Expr &test : find_outermost(value, is_first)) never[test] = const_false();
        for (size_t i = 0; i < next_.size() && !never.empty(); i++) {
            // Elsewhere than in the condition, the test may be part of a key or of a value.
            const auto *choice = next_[i].as<Select>();
            const auto *either = choice != nullptr ? choice->condition.as<Or>() : nullptr;
            if (either == nullptr || !(never.contains(either->a) || never.contains(either->b))) continue;
            if (update_.uses_state(choice->true_value)) continue;
            initial_[i] = select(update_.has_terms(), update_.at_column(choice->true_value, 0), initial_[i]);
            next_[i] = Select::make(never.contains(either->a) ? either->b : either->a, choice->true_value,
                                    choice->false_value);
        }
    }

    /// An index that has been taken is before this one.
    Expr with_indices_ordered(const Expr &e) {
        const auto is_index = [&](const Expr &side) {
            const auto *conversion = side.as<Cast>();
            return equal(conversion != nullptr ? conversion->value : side, update_.rvar()) && !side.type().is_float() &&
                   side.type().bits() >= 32;
        };
        Expr result = e;
        for (const Contest &other : contests_in(update_, e)) {
            if (!is_index(other.key) || other.best.as<Variable>() == nullptr || equal(other.key, contest_.key))
                continue;
            indices_[update_.components_in(other.best)[0]] = other.key;
            result = decide(result, other, Order::greater);
        }
        return result;
    }

    bool ties_go_by_index(const Choices &leader) {
        return std::ranges::all_of(std::map(indices_), [&](const auto &index) {
            const std::optional<Choices> choices = choices_of(index.first);
            return choices && choices->ranks_numbers_as(leader) && equal(choices->taken.value, index.second);
        });
    }

    /// Nothing, unless in each order the component either stays or takes one same value that uses no state.
    std::optional<Choices> choices_of(size_t component) {
        const Expr value = with_indices_ordered(next_[component]);
        Choices choices;
        const size_t orders = contest_.key.type().is_float() ? choices.takes_in.size() : 3;
        for (size_t i = 0; i < orders; i++) {
            const MaskedStep step = update_.without_mask(component, decide(value, contest_, static_cast<Order>(i)));
            if (equal(step.value, update_.state[component])) continue;
            if (!choices.taken.value.defined()) choices.taken = step;
            if (update_.uses_state(step.value) || !graph_equal(step.value, choices.taken.value) ||
                !graph_equal(step.mask, choices.taken.mask))
                return std::nullopt;
            choices.takes_in.at(i) = true;
        }
        return choices.taken.value.defined() ? std::optional(choices) : std::nullopt;
    }

    /// The components that make up the best key must change together, and into the term's key.
    std::optional<Choices> choices_of_best() {
        std::optional<Choices> common;
        std::vector<Expr> taken = update_.state;
        for (const size_t i : update_.components_in(contest_.best)) {
            const std::optional<Choices> choices = choices_of(i);
            if (!choices || (common && (common->takes_in != choices->takes_in || !common->ranks_numbers_as(*choices))))
                return std::nullopt;
            common = choices;
            taken[i] = choices->taken.value;
        }
        return is_same_value(update_.with_state(contest_.best, taken), contest_.key) ? common : std::nullopt;
    }

    [[nodiscard]] FoldPart part_with(Selection::Nans nans) const {
        const Selection selection{own_.takes(Order::greater), own_.takes(Order::equal), nans};
        return {selection, at_least_32_bits(contest_.key), own_.taken.mask};
    }

    Expr select_with(Selection::Nans nans) { return update_.add(part_with(nans)); }

    /// A second search, which only rows with a NaN need.
    Expr select_beside_nan(const Expr &total, const Expr &where) {
        FoldPart part = part_with(Selection::Nans::lose);
        part.mask = is_const_one(part.mask) ? where : part.mask && where;
        part.is_wanted = found_nan(total);
        return update_.add(part);
    }

    static Expr found(const Expr &total) { return field_of(total, "column") != no_column; }
    static Expr found_nan(const Expr &total) { return is_nan(field_of(total, "key")); }

    [[nodiscard]] Expr coordinate_of(const Expr &total) const {
        return update_.at_column(update_.rvar(), field_of(total, "column"));
    }

    /// `e` at the selected term, whose key need not be read again.
    Expr at_winner(const Expr &e, const Expr &total) {
        ExprMap<Expr> known{{contest_.key, cast(contest_.key.type(), field_of(total, "key"))}};
        if (!is_const(own_.taken.mask)) known[own_.taken.mask] = const_true();
        return update_.at_column(update_.algorithm.replace(e, known), field_of(total, "column"));
    }

    /// An empty row has nothing to read, even at a clamped index.
    [[nodiscard]] Expr if_any_terms(const Expr &value) const {
        return has_access(value) ? select(update_.has_terms(), value, initial_[component_]) : value;
    }

    Expr taken_from(const Expr &total) { return if_any_terms(at_winner(own_.taken.value, total)); }

    /// The formula's own step says whether the best term beats the initial values.
    Expr against_initial(const Expr &total) {
        const Expr stepped = update_.with_state(at_winner(next_[component_], total), initial_);
        return if_any_terms(select(found(total), stepped, initial_[component_]));
    }

    TupleUpdate &update_;
    const size_t component_;
    const Contest &contest_;
    std::vector<Expr> initial_, next_;
    std::map<size_t, Expr> indices_; // The components that are compared with the RVar, and its form there.
    Choices own_;
};

} // namespace

Expr derive_selection(TupleUpdate &update, size_t component) {
    if (!contains(update.step(component).value,
                  [&](const Expr &e) { return e.as<Select>() != nullptr && update.uses_state(e); }))
        return {};
    for (const Contest &contest : contests_in(update, update.next[component]))
        if (const Expr value = SelectionDeriver(update, component, contest).derive(); value.defined()) return value;
    return {};
}

Expr derive_last_value(TupleUpdate &update, size_t component) {
    const MaskedStep step = update.step(component);
    if (update.uses_state(step.value) || is_const(step.mask)) return {};
    const Expr column = update.add({Fold::maximum, select(step.mask, update.rvar() - update.domain[0].min, no_column)});
    const Expr initial = update.initial[component];
    return select(update.has_terms(), select(column > no_column, update.at_column(step.value, column), initial),
                  initial);
}

} // namespace sylvite::backend
