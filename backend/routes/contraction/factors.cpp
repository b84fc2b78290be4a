#include "backend/routes/contraction/factors.h"

#include "backend/algorithm/builtins.h"

#include <numeric>

namespace sylvite::backend {
namespace {

void flatten_product(const Expr &term, std::vector<Expr> &factors) {
    const Expr e = relaxed(term);
    if (const auto *product = e.as<Mul>()) {
        flatten_product(product->a, factors);
        flatten_product(product->b, factors);
    } else if (const auto *quotient = e.as<Div>()) {
        flatten_product(quotient->a, factors);
        factors.push_back(Div::make(make_one(e.type()), quotient->b));
    } else if (const auto *negation = e.as<Sub>(); negation != nullptr && is_const_zero(negation->a)) {
        flatten_product(negation->b, factors);
        factors.push_back(make_const(e.type(), -1));
    } else {
        factors.push_back(term);
    }
}

std::optional<OperandFactor> as_operand(const Expr &e, const Names &variables) {
    if (const auto *conversion = e.as<Cast>(); conversion != nullptr && e.type().is_float()) {
        // Any float holds FP8 exactly, but one 16-bit float does not hold the other.
        std::optional<OperandFactor> operand = as_operand(conversion->value, variables);
        const bool exact =
            operand && (e.type().bits() > 16 || operand->load.type().bits() == 8 || operand->load.type() == e.type());
        return exact ? operand : std::nullopt;
    }
    if (const auto *choice = e.as<Select>()) {
        const auto yes = as_operand(choice->true_value, variables), no = as_operand(choice->false_value, variables);
        if (!yes || !no || yes->formats.size() + no->formats.size() != 2 || !graph_equal(yes->load, no->load) ||
            !is_known_to_host(choice->condition))
            return std::nullopt;
        return OperandFactor{yes->load, {no->formats[0], yes->formats[0]}, cast<int>(choice->condition)};
    }
    const std::optional<std::string> fp8 = decoded_format(e);
    const Expr load = fp8 ? e.as<Call>()->args[0] : e;
    if ((!fp8 && (!e.type().is_float() || e.type().bits() != 16)) || !as_linear_access(load, variables))
        return std::nullopt;
    return OperandFactor{load, {fp8.value_or(e.type().is_bfloat() ? "bf16" : "f16")}};
}

/// The constant c, if `e` is `name / c`.
std::optional<int64_t> divisor_of(const Expr &e, const std::string &name) {
    const auto *quotient = e.as<Div>();
    const auto *var = quotient != nullptr ? quotient->a.as<Variable>() : nullptr;
    if (var == nullptr || var->name != name) return std::nullopt;
    const std::optional<int64_t> divisor = as_const_int(quotient->b);
    return divisor.value_or(0) > 0 ? divisor : std::nullopt;
}

Expr in_blocks_of_k(Algorithm &algorithm, const Expr &factor) {
    ExprMap<Expr> blocks;
    for (const Expr &e : find_outermost(factor, [](const Expr &e) { return divisor_of(e, axis::k).has_value(); })) {
        const int64_t divisor = divisor_of(e, axis::k).value_or(1);
        if (divisor % scale_block_k == 0)
            blocks[e] = simplify(variable(axis::k_block) / static_cast<int>(divisor / scale_block_k));
    }
    return algorithm.replace(factor, blocks);
}

} // namespace

int constant_span(const Expr &scale, const std::string &name) {
    const auto is_use = [&](const Expr &e) { return divisor_of(e, name) || equal(e, variable(name)); };
    int64_t span = 0;
    for (const Expr &use : find_outermost(scale, is_use)) span = std::gcd(span, divisor_of(use, name).value_or(1));
    return static_cast<int>(span);
}

Factors split_factors(Algorithm &algorithm, const Expr &term, const Names &variables) {
    std::vector<Expr> flat;
    flatten_product(term, flat);
    Factors factors;
    for (const Expr &factor : flat) {
        if (!uses(factor, {axis::k})) {
            factors.constant_scales.push_back(factor);
        } else if (const std::optional<OperandFactor> operand = as_operand(factor, variables)) {
            factors.operands.push_back(*operand);
        } else {
            factors.block_scales.push_back(in_blocks_of_k(algorithm, factor));
            require(!uses(factors.block_scales.back(), {axis::k}), "the factor ", quoted(factor),
                    " is neither an operand nor a scale. An operand is a BF16, FP16 or decoded FP8 load at linear "
                    "coordinates, cast to float before it is multiplied; give any other value a 16-bit or FP8 Func "
                    "of its own, with compute_root(). A scale may depend on k only through k / ",
                    scale_block_k);
        }
    }
    require(factors.operands.size() == 2, "the term ", quoted(term), " has ", factors.operands.size(),
            " operands that vary along the RDom; tensor cores need a product of exactly 2");
    return factors;
}

} // namespace sylvite::backend
