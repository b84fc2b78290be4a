#include "backend/routes/contraction/summed_part.h"

#include "backend/algorithm/spans.h"
#include "backend/algorithm/streaming.h"

namespace sylvite::backend {
namespace {

/// A bound, with its arithmetic in 64 bits: solving `k <= last` adds 1 to what may be the largest int.
Expr widened_bound(const Expr &e) {
    const std::vector<Expr> parts = children(e);
    const auto part = [&](size_t i) { return widened_bound(parts[i]); };
    switch (e.node_type()) {
    case IRNodeType::Add: return part(0) + part(1);
    case IRNodeType::Sub: return part(0) - part(1);
    case IRNodeType::Mul: return part(0) * part(1);
    case IRNodeType::Div: return part(0) / part(1);
    case IRNodeType::Min: return min(part(0), part(1));
    case IRNodeType::Max: return max(part(0), part(1));
    case IRNodeType::Select: return select(parts[0], part(1), part(2));
    default: return cast<int64_t>(e);
    }
}

Expr saturated(const Expr &bound) {
    const Expr wide = widened_bound(bound);
    const auto may_overflow = [](const Expr &e) {
        return e.type() == Int(64) && (e.as<Add>() != nullptr || e.as<Sub>() != nullptr || e.as<Mul>() != nullptr);
    };
    return contains(wide, may_overflow) ? cast<int>(clamp(wide, 0, INT32_MAX)) : bound;
}

} // namespace

SummedPart summed_part(Algorithm &algorithm, const Contraction &c, const Expr &condition) {
    const auto uses_batch = [&](const Expr &e) {
        return std::ranges::any_of(c.batch, [&](const AxisList &list) { return uses(e, list.names()); });
    };
    std::vector<Expr> of_batch, of_row;
    Span span;
    for (const Expr &clause : conjuncts_of(condition)) {
        const bool along_k = uses(clause, c.k.names()), along_m = uses(clause, c.m.names());
        if (along_k) span = intersection(span, solve_span(algorithm, clause, c.k.part(0)));
        require(!uses(clause, c.n.names()) && (!along_m || (c.is_grouped() && !along_k && !uses_batch(clause))) &&
                    (!along_k || (span.is_exact && !c.k.is_nested() && c.terms() == 1)),
                "the sum has the condition ", quoted(clause),
                "; where() may test the batch, or a row that chooses its weight, or give each batch an interval of a "
                "lone RVar, with operands of 8 or 16 bits. Otherwise put a select inside the operand that it masks");
        if (!along_k) (along_m ? of_row : of_batch).push_back(clause);
    }
    if (!span.begin.defined() && !span.end.defined()) return {all_of(of_batch), all_of(of_row)};
    return {all_of(of_batch), all_of(of_row), saturated(span.begin_or_first()), saturated(span.end_or_last())};
}

void require_whole_domain(Function sum) {
    // Halide can't solve this for bounds, but still sees what it loads.
    Expr &condition = sum.update(0).predicate();
    if (!is_const_one(condition)) condition = popcount(cast<uint32_t>(condition)) != 0;
}

Expr has_any_terms(const Contraction &c) {
    const SummedPart &part = c.summed;
    const Expr has_k = part.bounds_k() ? max(part.begin, 0) < min(part.end, c.k.size()) : c.k.size() > 0;
    return all_of({has_k, part.of_batch, part.of_row});
}

} // namespace sylvite::backend
