#include "backend/algorithm/spans.h"

namespace sylvite::backend {
namespace {

Span choice_of(const Expr &condition, const Span &a, const Span &b) {
    Span chosen{{}, {}, a.is_exact && b.is_exact};
    if (a.begin.defined() || b.begin.defined())
        chosen.begin = select(condition, a.begin_or_first(), b.begin_or_first());
    if (a.end.defined() || b.end.defined()) chosen.end = select(condition, a.end_or_last(), b.end_or_last());
    return chosen;
}

Span hull(const Span &a, const Span &b) {
    const bool share_an_open_end = (!a.begin.defined() && !b.begin.defined()) || (!a.end.defined() && !b.end.defined());
    return {a.begin.defined() && b.begin.defined() ? min(a.begin, b.begin) : Expr(),
            a.end.defined() && b.end.defined() ? max(a.end, b.end) : Expr(),
            a.is_exact && b.is_exact && share_an_open_end};
}

Span solve_comparison(Algorithm &algorithm, const Expr &condition, const std::string &name) {
    if (contains(condition, [&](const Expr &e) {
            return uses(e, {name}) && (as_access(e) != nullptr || (e.type() != Int(32) && !e.type().is_bool()));
        }))
        return {{}, {}, false};
    // Halide's solver sees only the arithmetic round the variable.
    ExprMap<Expr> hidden;
    Bindings restored;
    for (const Expr &e : find_outermost(condition, [&](const Expr &e) { return !uses(e, {name}); })) {
        if (is_const(e)) continue;
        const std::string term = concat("span.term_", hidden.size());
        hidden[e] = variable(term, e.type());
        restored[term] = e;
    }
    const Expr bare = simplify(algorithm.replace(condition, hidden));
    const Interval outer = solve_for_outer_interval(bare, name), inner = solve_for_inner_interval(bare, name);
    if (outer.is_empty()) return {{}, 0};
    const auto is_same = [](bool has_a, const Expr &a, bool has_b, const Expr &b) {
        return has_a == has_b && (!has_a || can_prove(a == b));
    };
    const auto restore = [&](const Expr &e) { return algorithm.bind(substitute_in_all_lets(simplify(e)), restored); };
    return {outer.has_lower_bound() ? restore(outer.min) : Expr(),
            outer.has_upper_bound() ? restore(outer.max + 1) : Expr(),
            !inner.is_empty() && is_same(outer.has_lower_bound(), outer.min, inner.has_lower_bound(), inner.min) &&
                is_same(outer.has_upper_bound(), outer.max, inner.has_upper_bound(), inner.max)};
}

} // namespace

Span intersection(const Span &a, const Span &b) {
    const auto tighter = [](const Expr &x, const Expr &y, bool is_begin) {
        return !x.defined() ? y : !y.defined() ? x : is_begin ? max(x, y) : min(x, y);
    };
    return {tighter(a.begin, b.begin, true), tighter(a.end, b.end, false), a.is_exact && b.is_exact};
}

Span solve_span(Algorithm &algorithm, const Expr &condition, const std::string &name) {
    const auto varies = [&](const Expr &part) { return uses(part, {name}); };
    const auto of = [&](const Expr &part) { return solve_span(algorithm, part, name); };
    if (is_const_one(condition)) return {};
    if (!varies(condition)) return {{}, select(condition, INT32_MAX, 0)};
    if (const auto *both = condition.as<And>()) return intersection(of(both->a), of(both->b));
    if (const auto *either = condition.as<Or>()) {
        if (!varies(either->a)) return choice_of(either->a, {}, of(either->b));
        if (!varies(either->b)) return choice_of(either->b, {}, of(either->a));
        return hull(of(either->a), of(either->b));
    }
    if (const auto *choice = condition.as<Select>(); choice != nullptr && !varies(choice->condition))
        return choice_of(choice->condition, of(choice->true_value), of(choice->false_value));
    if (const auto *negation = condition.as<Not>()) {
        if (const auto *either = negation->a.as<Or>()) return of(!either->a && !either->b);
        if (const auto *both = negation->a.as<And>()) return of(!both->a || !both->b);
        if (const auto *twice = negation->a.as<Not>()) return of(twice->a);
    }
    return solve_comparison(algorithm, condition, name);
}

} // namespace sylvite::backend
