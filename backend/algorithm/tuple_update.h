// The update of a Tuple as a step from one state to the next, and the forms that each component is tried against.
#pragma once
#include "backend/algorithm/tuple_folds.h"

namespace sylvite::backend {

/// A component's next value where `mask` holds. Elsewhere it keeps the one that it has.
struct MaskedStep {
    Expr mask, value;
};

class TupleUpdate {
public:
    TupleUpdate(Algorithm &algorithm, const Expr &call);

    [[nodiscard]] bool uses_state(const Expr &e) const { return uses(e, state_names_); }
    [[nodiscard]] std::string name_of(size_t component) const {
        return plain_name(state[component].as<Variable>()->name);
    }
    /// The components that `e` uses.
    [[nodiscard]] std::vector<size_t> components_in(const Expr &e) const;
    /// Whether `e` uses the RDom.
    [[nodiscard]] bool varies(const Expr &e) const { return uses(e, rvar_names_); }

    /// Takes the selects off `value` that choose, whatever the state is, between it and the component's old value.
    [[nodiscard]] MaskedStep without_mask(size_t component, const Expr &value) const;
    [[nodiscard]] MaskedStep step(size_t component) const { return without_mask(component, next[component]); }
    /// What each step adds to the component, if that does not depend on the state.
    [[nodiscard]] Expr addend(size_t component) const;

    /// These are for a domain of one dimension.
    [[nodiscard]] Expr rvar() const { return variable(domain[0].var); }
    [[nodiscard]] Expr at(const Expr &e, const Expr &coordinate) const;
    /// For the kernel to work out, at a term that is counted from the start of the domain. `no_column` gives the first.
    [[nodiscard]] Expr at_column(const Expr &e, const Expr &column) const;
    [[nodiscard]] Expr with_state(const Expr &e, const std::vector<Expr> &values) const;
    [[nodiscard]] Expr has_terms() const { return domain[0].extent > 0; }

    /// Returns its total. Equal parts are one.
    Expr add(FoldPart part);

    Algorithm &algorithm;
    std::vector<ReductionVariable> domain;
    std::vector<Expr> state, initial, next; // Of each component: a variable, and two expanded values.
    std::vector<FoldPart> parts;

private:
    Names state_names_, rvar_names_;
};

// Each returns a component's final value, and adds the parts that it needs; or nothing, if it has another form.

/// A sum, a maximum or a minimum.
Expr derive_plain_fold(TupleUpdate &update, size_t component);
/// What is kept of the term with the best key.
Expr derive_selection(TupleUpdate &update, size_t component);
/// What is kept of the last term that meets a condition.
Expr derive_last_value(TupleUpdate &update, size_t component);
/// A running mean, or Welford's sum of squared deviations, or a variance or a covariance.
Expr derive_moment(TupleUpdate &update, size_t component);
/// A sum of exponentials that is rescaled whenever a running maximum grows.
Expr derive_rescaled_sum(TupleUpdate &update, size_t component);

/// As a float or an int32, if `e` is narrower. That changes neither its value nor its order.
Expr at_least_32_bits(const Expr &e);

} // namespace sylvite::backend
