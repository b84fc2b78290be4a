#include "backend/routes/chain/masks.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/spans.h"

namespace sylvite::backend {
namespace {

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
    Span keys;
    std::vector<Expr> pointwise;
    for (const Expr &condition : chain.mask) {
        const Span own = solve_span(algorithm, condition, chain_axis::key);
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
