#include "backend/algorithm/tuple_update.h"

namespace sylvite::backend {

TupleUpdate::TupleUpdate(Algorithm &algorithm, const Expr &call)
    : algorithm(algorithm), domain(domain_of_update(algorithm, Function(call.as<Call>()->func))) {
    const Function f(call.as<Call>()->func);
    for (const ReductionVariable &var : domain) rvar_names_.insert(var.var);
    std::vector<Expr> calls;
    ExprMap<Expr> as_state;
    for (int i = 0; i < f.outputs(); i++) {
        const std::string name = concat(f.name(), "[", i, "]");
        state_names_.insert(name);
        calls.push_back(Call::make(f, call.as<Call>()->args, i));
        as_state[calls.back()] = state.emplace_back(variable(name, f.output_types()[i]));
    }
    for (const Expr &own : calls) {
        initial.push_back(algorithm.expand(own.as<Call>(), f.definition()));
        next.push_back(algorithm.replace(algorithm.expand(own.as<Call>(), f.update(0)), as_state));
    }
}

std::vector<size_t> TupleUpdate::components_in(const Expr &e) const {
    std::vector<size_t> found;
    for (size_t i = 0; i < state.size(); i++)
        if (uses(e, {state[i].as<Variable>()->name})) found.push_back(i);
    return found;
}

MaskedStep TupleUpdate::without_mask(size_t component, const Expr &value) const {
    const auto *choice = value.as<Select>();
    if (choice == nullptr || uses_state(choice->condition)) return {const_true(), value};
    const bool keeps_if_true = equal(choice->true_value, state[component]);
    if (!keeps_if_true && !equal(choice->false_value, state[component])) return {const_true(), value};
    const Expr mask = keeps_if_true ? !choice->condition : choice->condition;
    const MaskedStep inner = without_mask(component, keeps_if_true ? choice->false_value : choice->true_value);
    return {is_const_one(inner.mask) ? mask : mask && inner.mask, inner.value};
}

Expr TupleUpdate::addend(size_t component) const {
    const std::function<Expr(const Expr &)> added_in = [&](const Expr &e) -> Expr {
        if (equal(e, state[component])) return make_zero(e.type());
        const Expr plain = relaxed(e);
        const bool subtracts = plain.as<Sub>() != nullptr;
        if (!subtracts && plain.as<Add>() == nullptr) return {};
        std::vector<Expr> sides = children(plain);
        if (!subtracts && uses_state(sides[1])) std::swap(sides[0], sides[1]);
        const Expr earlier = uses_state(sides[1]) ? Expr() : added_in(sides[0]);
        if (!earlier.defined()) return {};
        return subtracts ? Sub::make(earlier, sides[1]) : is_const_zero(earlier) ? sides[1] : earlier + sides[1];
    };
    return added_in(step(component).value);
}

Expr TupleUpdate::at(const Expr &e, const Expr &coordinate) const {
    return algorithm.bind(e, {{domain[0].var, coordinate}});
}

Expr TupleUpdate::at_column(const Expr &e, const Expr &column) const {
    const auto is_inner_fold = [&](const Expr &node) { return algorithm.is_inline_reduction(node) && varies(node); };
    for (const Expr &call : find_outermost(e, is_inner_fold))
        refuse("a fold keeps a value of the reduction `", plain_name(call.as<Call>()->name),
               "`; give that compute_root()");
    const Expr offset = is_const(column) ? column : max(column, 0);
    return at(e, is_const_zero(domain[0].min) ? offset : offset + domain[0].min);
}

Expr TupleUpdate::with_state(const Expr &e, const std::vector<Expr> &values) const {
    Bindings bindings;
    for (size_t i = 0; i < state.size(); i++) bindings[state[i].as<Variable>()->name] = values[i];
    return algorithm.bind(e, bindings);
}

Expr TupleUpdate::add(FoldPart part) {
    for (const FoldPart &known : parts)
        if (known.fold == part.fold && graph_equal(known.term, part.term) && graph_equal(known.mask, part.mask) &&
            graph_equal(known.weight, part.weight))
            return known.total;
    part.total = variable(concat("fold.total_", parts.size()), part.term.type());
    return parts.emplace_back(part).total;
}

Expr at_least_32_bits(const Expr &e) {
    return e.type().bits() >= 32 ? e : Cast::make(e.type().is_float() ? Float(32) : Int(32), e);
}

} // namespace sylvite::backend
