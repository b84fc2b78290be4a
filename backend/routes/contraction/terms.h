// Puts the two sides of a product into types that tensor cores multiply.
#pragma once
#include "backend/algorithm/ir.h"

#include <array>

namespace sylvite::backend {

/// How FP32 operands are multiplied.
enum class Precision { exact, tf32 };

struct TypedOperand {
    std::vector<Expr> terms;
    std::vector<std::string> formats;
    Expr format_index = 0;
};

/// The product of `a` and `b`, which have the sum's type, is the sum of the products of their terms, place by place.
std::array<TypedOperand, 2> choose_terms(const Expr &a, const Expr &b, Precision precision);

} // namespace sylvite::backend
