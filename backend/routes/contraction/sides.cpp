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

    [[nodiscard]] Sides sides(const std::vector<DomainAxis> &domain) const {
        Sides sides;
        for (const DomainAxis &axis : domain) {
            const bool in_a = uses(a, {axis.var}), in_b = uses(b, {axis.var});
            (in_a == in_b ? sides.batch : in_a ? sides.m : sides.n).push_back(axis);
        }
        return sides;
    }
};

} // namespace

Sides choose_sides(Algorithm &algorithm, const std::vector<DomainAxis> &domain, const std::vector<Expr> &factors,
                   const Names &reduced) {
    // n starts with the innermost variable that leaves one for m.
    for (const DomainAxis &first : domain)
        if (const Split split(factors, first.var); split.a.defined() && !split.sides(domain).m.empty())
            return split.sides(domain);

    for (const DomainAxis &first : domain) {
        Split split(factors, first.var);
        if (!split.a.defined()) continue;
        Names shared, others = reduced;
        others.insert(first.var);
        for (const DomainAxis &axis : split.sides(domain).batch) shared.insert(axis.var);
        const Expr group = find_index(split.b, shared, others);
        if (!group.defined()) continue;
        split.a = bundled({split.a, group});
        split.b = algorithm.replace(split.b, {{group, 0}});
        Sides sides = split.sides(domain);
        sides.group = group;
        if (std::ranges::none_of(
                domain, [&](const DomainAxis &axis) { return uses(group, {axis.var}) && uses(split.b, {axis.var}); }))
            return sides;
    }
    refuse("the term ", quoted(product_of(factors)),
           " is no product of two operands that each use a variable of the output which the other lacks, or uses only "
           "to choose a "
           "matrix; cast each operand before it is multiplied, put a select inside the operand that it masks, and "
           "split a scale into one factor for each");
}

} // namespace sylvite::backend
