// Which narrower types hold a value exactly.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

struct IntegerRange {
    double least, most;

    [[nodiscard]] bool is_within(double low, double high) const { return least >= low && most <= high; }
};

/// Nothing unless `e`, of any type, is sure to be a whole number.
std::optional<IntegerRange> integer_range(const Expr &e);

/// At most how many bits lie from the first one of a float `e` to its last.
int significant_bits(const Expr &e);

/// `half` is BF16 or FP16.
bool is_exact_in(Type half, const Expr &e);

} // namespace sylvite::backend
