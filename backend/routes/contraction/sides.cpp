#include "backend/routes/contraction/sides.h"

#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/runs.h"

namespace sylvite::backend {
namespace {

/// The factors that use a variable, and the rest.
struct Split {
    Expr a, b;

    Split(const std::vector<Expr> &factors, const std::string &of_b) {
        std::vector<Expr> with, without;
        for (const Expr &factor : factors) (uses(factor, {of_b}) ? with : without).push_back(factor);
        if (!with.empty() && !without.empty()) std::tie(a, b) = std::pair(bundled(without), bundled(with));
    }

    [[nodiscard]] Sides sides(const std::vector<DomainAxis> &domain, const Expr &limits) const {
        Sides sides;
        for (const DomainAxis &axis : domain) {
            const bool in_a = uses(a, {axis.var}), in_b = uses(b, {axis.var});
            (in_a == in_b || uses(limits, {axis.var}) ? sides.batch : in_a ? sides.m : sides.n).push_back(axis);
        }
        return sides;
    }
};

} // namespace

Sides choose_sides(Algorithm &algorithm, const std::vector<DomainAxis> &domain, const std::vector<Expr> &factors,
                   const Names &reduced, const Expr &limits) {
    auto candidates = domain;
    std::erase_if(candidates, [&](const DomainAxis &axis) { return uses(limits, {axis.var}); });
    // n starts with the innermost variable that leaves one for m.
    for (const DomainAxis &first : candidates)
        if (const Split split(factors, first.var); split.a.defined() && !split.sides(domain, limits).m.empty())
            return split.sides(domain, limits);

    for (const DomainAxis &first : candidates) {
        Split split(factors, first.var);
        if (!split.a.defined()) continue;
        Names shared, others = reduced;
        others.insert(first.var);
        for (const DomainAxis &axis : split.sides(domain, limits).batch)
            (uses(limits, {axis.var}) ? others : shared).insert(axis.var);
        const Expr group = find_index(split.b, shared, others);
        if (!group.defined()) continue;
        split.a = bundled({split.a, group});
        split.b = algorithm.replace(split.b, {{group, 0}});
        Sides sides = split.sides(domain, limits);
        sides.group = group;
        if (!sides.m.empty() && std::ranges::none_of(domain, [&](const DomainAxis &axis) {
                return uses(group, {axis.var}) && uses(split.b, {axis.var});
            }))
            return sides;
    }
    // The caller can then name the clause that no split suits.
    if (candidates.size() < domain.size()) return choose_sides(algorithm, domain, factors, reduced, const_true());
    refuse("the term ", quoted(product_of(factors)),
           " is no product of two operands that each use a variable of the output which the other lacks, or uses only "
           "to choose a "
           "matrix; cast each operand before it is multiplied, put a select inside the operand that it masks, and "
           "split a scale into one factor for each");
}

} // namespace sylvite::backend
