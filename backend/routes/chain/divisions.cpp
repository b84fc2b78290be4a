#include "backend/routes/chain/divisions.h"

#include "backend/routes/chain/chain.h"

namespace sylvite::backend {
namespace {

/// As Halide's: the remainder is never negative, and a divisor of 0 gives 0.
Expr euclidean_quotient(const Expr &dividend, const Expr &divisor) {
    const Expr size = abs(divisor), shift = cast<uint64_t>(63 - count_leading_zeros(size - 1));
    const Expr multiplier = cast<uint32_t>(((make_one(UInt(64)) << shift) + size - 1) / size);
    const Expr flip = dividend >> 31; // Rounds negative dividends down.
    const Expr product = cast<uint64_t>(cast<uint32_t>(dividend ^ flip)) * cast<uint64_t>(multiplier);
    return (cast<int>(product >> shift) ^ flip) * clamp(divisor, -1, 1);
}

bool divides_by_launch_constant(const Expr &e) {
    if (e.type() != Int(32) || (e.as<Div>() == nullptr && e.as<Mod>() == nullptr)) return false;
    const Expr divisor = children(e)[1];
    return !is_const(divisor) && is_launch_constant(divisor) && !is_launch_constant(e);
}

} // namespace

Expr with_divisions_multiplied(Algorithm &algorithm, const Expr &e) {
    ExprMap<Expr> multiplied;
    for (const Expr &division : find_outermost(e, divides_by_launch_constant)) {
        const Expr dividend = with_divisions_multiplied(algorithm, children(division)[0]);
        const Expr divisor = children(division)[1], quotient = euclidean_quotient(dividend, divisor);
        multiplied[division] =
            division.as<Div>() != nullptr ? quotient : select(divisor == 0, 0, dividend - quotient * divisor);
    }
    return algorithm.replace(e, multiplied);
}

} // namespace sylvite::backend
