#include "backend/routes/contraction/factors.h"

#include "backend/routes/contraction/exactness.h"

#include <numeric>

namespace sylvite::backend {
namespace {

/// The factors, widened, of a product that is worked out in a narrower type with no loss.
std::vector<Expr> factors_of_narrow_product(const Expr &e) {
    const Expr inner = e.as<Cast>() != nullptr ? e.as<Cast>()->value : e;
    const bool widens = Call::as_intrinsic(inner, {Call::widening_mul}) != nullptr;
    if (!widens && (inner.same_as(e) || inner.as<Mul>() == nullptr || inner.type().is_float())) return {};
    const std::vector<Expr> parts = children(inner), wide = {cast(e.type(), parts[0]), cast(e.type(), parts[1])};
    const auto exact = integer_range(Mul::make(cast<int64_t>(parts[0]), cast<int64_t>(parts[1])));
    const auto holds = [&](double value) {
        return std::abs(value) < 0x1p24 && inner.type().can_represent(static_cast<int64_t>(value));
    };
    return widens || (exact && holds(exact->least) && holds(exact->most)) ? wide : std::vector<Expr>();
}

void flatten_product(const Expr &term, std::vector<Expr> &factors) {
    const Expr e = relaxed(term);
    const std::vector<Expr> parts = e.as<Mul>() != nullptr ? children(e) : factors_of_narrow_product(e);
    if (!parts.empty()) {
        for (const Expr &part : parts) flatten_product(part, factors);
    } else if (const auto *quotient = e.as<Div>(); quotient != nullptr && e.type().is_float()) {
        flatten_product(quotient->a, factors);
        factors.push_back(Div::make(make_one(e.type()), quotient->b));
    } else if (const auto *negation = e.as<Sub>(); negation != nullptr && is_const_zero(negation->a)) {
        flatten_product(negation->b, factors);
        factors.push_back(make_const(e.type(), -1));
    } else {
        factors.push_back(term);
    }
}

/// The constant c, if `e` is `name / c`.
std::optional<int64_t> divisor_of(const Expr &e, const std::string &name) {
    const auto *quotient = e.as<Div>();
    const auto *var = quotient != nullptr ? quotient->a.as<Variable>() : nullptr;
    if (var == nullptr || var->name != name) return std::nullopt;
    const std::optional<int64_t> divisor = as_const_int(quotient->b);
    return divisor.value_or(0) > 0 ? divisor : std::nullopt;
}

} // namespace

Factors split_factors(const Expr &term, const Names &reduced) {
    std::vector<Expr> flat;
    flatten_product(term, flat);
    Factors factors;
    for (const Expr &factor : flat) (uses(factor, reduced) ? factors.varying : factors.constant).push_back(factor);
    return factors;
}

Expr product_of(const std::vector<Expr> &factors) {
    return std::accumulate(factors.begin() + 1, factors.end(), factors[0], Mul::make);
}

std::optional<Expr> as_block_scale(Algorithm &algorithm, const Expr &factor, const AxisList &k) {
    const Expr flat = algorithm.bind(factor, k.constant_parts());
    ExprMap<Expr> blocks;
    for (const Expr &e : find_outermost(flat, [](const Expr &e) { return divisor_of(e, axis::k).has_value(); })) {
        const int64_t divisor = divisor_of(e, axis::k).value_or(1);
        if (divisor % scale_block_k == 0)
            blocks[e] = simplify(variable(axis::k_block) / static_cast<int>(divisor / scale_block_k));
    }
    const Expr scale = algorithm.replace(flat, blocks);
    const bool is_scale = factor.type().is_float() && !uses(scale, k.names()) && !uses(scale, {axis::k});
    return is_scale ? std::optional(scale) : std::nullopt;
}

int constant_span(const Expr &scale, const AxisList &rows) {
    if (rows.is_nested()) return uses(scale, rows.names()) ? 1 : 0;
    const auto is_use = [&](const Expr &e) { return divisor_of(e, rows.name) || equal(e, variable(rows.name)); };
    int64_t span = 0;
    for (const Expr &use : find_outermost(scale, is_use)) span = std::gcd(span, divisor_of(use, rows.name).value_or(1));
    return static_cast<int>(span);
}

Expr find_index(const Expr &e, const Names &chosen, const Names &others) {
    const auto is_index = [&](const Expr &part) {
        const bool is_linear = part.as<Variable>() != nullptr || part.as<Add>() != nullptr ||
                               part.as<Sub>() != nullptr || part.as<Mul>() != nullptr;
        return part.type() == Int(32) && !is_linear && uses(part, chosen) && !uses(part, others);
    };
    for (const Expr &access :
         find_outermost(e, [&](const Expr &node) { return as_access(node) != nullptr && uses(node, others); }))
        for (const Expr &coordinate : access.as<Call>()->args)
            if (const std::vector<Expr> found = find_outermost(coordinate, is_index); !found.empty()) return found[0];
    return {};
}

bool is_like_a_product(Algorithm &algorithm, const Function &f) {
    if (f.updates().empty() || f.outputs() != 1) return false;
    Names reduced;
    for (const ReductionVariable &var : f.update(0).schedule().rvars()) reduced.insert(var.var);
    const std::vector<Expr> reads = find_outermost(algorithm.expand(f.update(0).values()[0]), [&](const Expr &e) {
        return as_access(e) != nullptr && e.as<Call>()->name != f.name() && uses(e, reduced);
    });
    // A weight that a row chooses serves the row's neighbours too, if they choose the same.
    const auto serves_many = [&](const Expr &weight, const Expr &other, bool may_be_chosen) {
        return std::ranges::any_of(f.args(), [&](const std::string &var) {
            return uses(other, {var}) &&
                   (!uses(weight, {var}) || (may_be_chosen && find_index(weight, {var}, reduced).defined()));
        });
    };
    return std::ranges::any_of(reads, [&](const Expr &a) {
        return std::ranges::any_of(reads,
                                   [&](const Expr &b) { return serves_many(a, b, false) && serves_many(b, a, true); });
    });
}

} // namespace sylvite::backend
