#include "backend/algorithm/tuple_update.h"

namespace sylvite::backend {

int FoldPart::words() const {
    int bytes = 0;
    for (const Expr &field : fields()) bytes += field.type().bytes();
    return std::max(bytes / 4, 1);
}

std::vector<Expr> FoldPart::fields() const {
    if (std::holds_alternative<Fold>(fold)) return {};
    if (std::holds_alternative<Selection>(fold)) return {field_of(total, "key"), field_of(total, "column")};
    if (std::holds_alternative<Exponentials>(fold)) return {field_of(total, "peak"), field_of(total, "sum")};
    return {field_of(total, "count"), field_of(total, "mean"), field_of(total, "squares")};
}

Expr field_of(const Expr &total, const std::string &name) {
    return Call::make(name == "column" ? Int(32) : total.type(), name, {total}, Call::PureExtern);
}

namespace {

Expr fold_of_terms(TupleUpdate &update, Fold fold, const Expr &term, const Expr &mask) {
    const Type type = term.type();
    for (const FoldPart &part : update.parts) {
        if (!graph_equal(part.term, term) || !graph_equal(part.mask, mask)) continue;
        if (std::holds_alternative<Exponentials>(part.fold) && fold == Fold::maximum)
            return field_of(part.total, "peak");
        // A selection in which NaN wins has found the same value.
        const auto *selection = std::get_if<Selection>(&part.fold);
        if (selection != nullptr && fold == (selection->greatest ? Fold::maximum : Fold::minimum) &&
            (!type.is_float() || selection->nans != Selection::Nans::lose))
            return field_of(part.total, "key");
    }
    const Expr identity = fold == Fold::sum ? make_zero(type) : fold == Fold::maximum ? type.min() : type.max();
    return update.add({fold, is_const_one(mask) ? term : select(mask, term, identity)});
}

Expr derive_sum(TupleUpdate &update, size_t component, const Expr &mask) {
    const Expr term = update.addend(component), &initial = update.initial[component];
    if (!term.defined()) return {};
    const bool is_count = is_const(term) && is_const_one(mask) && update.domain.size() == 1 && term.type().bits() >= 32;
    const Expr total = is_count ? cast(term.type(), max(update.domain[0].extent, 0)) * term
                                : fold_of_terms(update, Fold::sum, term, mask);
    return is_const_zero(initial) ? total : Add::make(initial, total);
}

} // namespace

Expr derive_plain_fold(TupleUpdate &update, size_t component) {
    const MaskedStep step = update.step(component);
    const Expr value = relaxed(step.value);
    const bool is_maximum = value.as<Max>() != nullptr;
    if (!is_maximum && value.as<Min>() == nullptr) return derive_sum(update, component, step.mask);

    std::vector<Expr> sides = children(value);
    if (update.uses_state(sides[1])) std::swap(sides[0], sides[1]);
    if (!equal(sides[0], update.state[component]) || update.uses_state(sides[1])) return {};
    const Expr total =
        fold_of_terms(update, is_maximum ? Fold::maximum : Fold::minimum, at_least_32_bits(sides[1]), step.mask);
    const Expr initial = at_least_32_bits(update.initial[component]);
    return cast(value.type(), is_maximum ? Max::make(initial, total) : Min::make(initial, total));
}

TupleFold match_tuple_fold(Algorithm &algorithm, const Expr &call) {
    TupleUpdate update(algorithm, call);
    std::vector<Expr> values(update.state.size());
    // Selections and sums of exponentials come first, since they find their keys' extremes on the way.
    for (const auto derive :
         {derive_selection, derive_rescaled_sum, derive_plain_fold, derive_last_value, derive_moment})
        for (size_t i = 0; i < values.size(); i++)
            if (!values[i].defined() && (update.domain.size() == 1 || derive == derive_plain_fold))
                values[i] = derive(update, i);
    for (size_t i = 0; i < values.size(); i++) {
        require(values[i].defined(), "the update of `", update.name_of(i), "` is ", quoted(update.next[i]),
                update.domain.size() > 1
                    ? "; over an RDom of several dimensions, each component must be a sum, a max or a min"
                    : "; each component must be a sum, a max or a min; or `select(key > best, value, itself)`, where "
                      "`best` keeps that key; or in float, Welford's mean, M2 or variance, or a sum of exponentials "
                      "under a running max");
    }
    return {update.domain, update.parts, values};
}

} // namespace sylvite::backend
