#include "backend/routes/chain/masks.h"

#include "backend/algorithm/buffers.h"

namespace sylvite::backend {
namespace {

/// Holds every key that meets a condition. An undefined end is open.
struct Keys {
    Expr begin, end;
    bool is_exact = true; // It holds no other.

    [[nodiscard]] Expr begin_or_first() const { return begin.defined() ? begin : 0; }
    [[nodiscard]] Expr end_or_last() const { return end.defined() ? end : INT32_MAX; }
};

bool uses_key(const Expr &e) {
    return uses(e, {chain_axis::key});
}

Keys choice_of(const Expr &condition, const Keys &a, const Keys &b) {
    Keys chosen{{}, {}, a.is_exact && b.is_exact};
    if (a.begin.defined() || b.begin.defined())
        chosen.begin = select(condition, a.begin_or_first(), b.begin_or_first());
    if (a.end.defined() || b.end.defined()) chosen.end = select(condition, a.end_or_last(), b.end_or_last());
    return chosen;
}

Keys intersection(const Keys &a, const Keys &b) {
    const auto tighter = [](const Expr &x, const Expr &y, bool is_begin) {
        return !x.defined() ? y : !y.defined() ? x : is_begin ? max(x, y) : min(x, y);
    };
    return {tighter(a.begin, b.begin, true), tighter(a.end, b.end, false), a.is_exact && b.is_exact};
}

Keys hull(const Keys &a, const Keys &b) {
    const bool share_an_open_end = (!a.begin.defined() && !b.begin.defined()) || (!a.end.defined() && !b.end.defined());
    return {a.begin.defined() && b.begin.defined() ? min(a.begin, b.begin) : Expr(),
            a.end.defined() && b.end.defined() ? max(a.end, b.end) : Expr(),
            a.is_exact && b.is_exact && share_an_open_end};
}

Keys solve_comparison(Algorithm &algorithm, const Expr &condition) {
    if (contains(condition, [](const Expr &e) {
            return uses_key(e) && (as_access(e) != nullptr || (e.type() != Int(32) && !e.type().is_bool()));
        }))
        return {{}, {}, false};
    // Halide's solver sees only the arithmetic round the key.
    ExprMap<Expr> hidden;
    Bindings restored;
    for (const Expr &e : find_outermost(condition, [](const Expr &e) { return !uses_key(e); })) {
        if (is_const(e)) continue;
        const std::string name = concat("chain.term_", hidden.size());
        hidden[e] = variable(name, e.type());
        restored[name] = e;
    }
    const Expr bare = simplify(algorithm.replace(condition, hidden));
    const Interval outer = solve_for_outer_interval(bare, chain_axis::key),
                   inner = solve_for_inner_interval(bare, chain_axis::key);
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

Keys solve(Algorithm &algorithm, const Expr &e) {
    if (is_const_one(e)) return {};
    if (!uses_key(e)) return {{}, select(e, INT32_MAX, 0)};
    const auto of = [&](const Expr &part) { return solve(algorithm, part); };
    if (const auto *both = e.as<And>()) return intersection(of(both->a), of(both->b));
    if (const auto *either = e.as<Or>()) {
        if (!uses_key(either->a)) return choice_of(either->a, {}, of(either->b));
        if (!uses_key(either->b)) return choice_of(either->b, {}, of(either->a));
        return hull(of(either->a), of(either->b));
    }
    if (const auto *choice = e.as<Select>(); choice != nullptr && !uses_key(choice->condition))
        return choice_of(choice->condition, of(choice->true_value), of(choice->false_value));
    if (const auto *negation = e.as<Not>()) {
        if (const auto *either = negation->a.as<Or>()) return of(!either->a && !either->b);
        if (const auto *both = negation->a.as<And>()) return of(!both->a || !both->b);
        if (const auto *twice = negation->a.as<Not>()) return of(twice->a);
    }
    return solve_comparison(algorithm, e);
}

/// A condition for the host, under which `e` holds for every element.
Expr always_holds(const Expr &e) {
    if (is_launch_constant(e)) return e;
    if (const auto *both = e.as<And>()) return always_holds(both->a) && always_holds(both->b);
    if (const auto *either = e.as<Or>()) return always_holds(either->a) || always_holds(either->b);
    if (const auto *choice = e.as<Select>(); choice != nullptr && is_launch_constant(choice->condition))
        return select(choice->condition, always_holds(choice->true_value), always_holds(choice->false_value));
    return const_false();
}

/// `a || b` as a select, if the host knows `a`, so that the printer leaves b's loads out.
Expr short_circuited(const Expr &e) {
    const auto *either = e.as<Or>();
    if (either == nullptr || is_launch_constant(either->a) == is_launch_constant(either->b)) return e;
    const auto [known, other] =
        is_launch_constant(either->a) ? std::pair(either->a, either->b) : std::pair(either->b, either->a);
    return Select::make(known, const_true(), other);
}

} // namespace

ChainMask solve_mask(Algorithm &algorithm, const Chain &chain) {
    Keys keys;
    std::vector<Expr> pointwise;
    for (const Expr &condition : chain.mask) {
        const Keys own = solve(algorithm, condition);
        keys = intersection(keys, own);
        if (!own.is_exact) pointwise.push_back(short_circuited(condition));
    }
    return {keys.begin_or_first(), keys.end_or_last(), all_of(pointwise), !always_holds(all_of(pointwise))};
}

Expr varies_along(const Expr &e, size_t dimension) {
    const std::string name = chain_axis::row(dimension);
    if (!uses(e, {name})) return const_false();
    if (e.as<Variable>() != nullptr) return const_true();
    const Call *access = as_access(e);
    const std::vector<Expr> parts = children(e);
    Expr any = const_false();
    for (int i = 0; i < std::ssize(parts); i++) {
        const Expr own = varies_along(parts[i], dimension);
        if (!is_const_zero(own))
            any = any ||
                  (access != nullptr ? own && cast<int64_t>(buffer_field(buffer_name(access), "stride", i)) != 0 : own);
    }
    return any;
}

} // namespace sylvite::backend
