#include "backend/host/cpu_exp.h"

#include <array>
#include <bit>
#include <numbers>

namespace sylvite::backend {

Expr cpu_exp(const Expr &x) {
    constexpr float saturated = 89; // Beyond it, exp is infinite or 0.
    // The minimax polynomial on [0, ln 2] that is exact at 0. Its relative error is 2e-9.
    constexpr std::array coefficients = {0.0019487649F, 0.00779229123F, 0.0419149734F, 0.166610137F,
                                         0.500005841F,  0.999999821F,   1.0F};
    const Type words = Int(32, x.type().lanes());
    const Expr bits = reinterpret(words, x);
    const Expr limited =
        reinterpret(x.type(), (bits & INT32_MIN) | min(bits & INT32_MAX, std::bit_cast<int>(saturated)));
    const Expr exponent = floor(limited * std::numbers::log2e_v<float>);
    // The first part of ln 2 has so few bits that its product is exact.
    constexpr float ln2_high = 0x1.62e4p-1F, ln2_low = static_cast<float>(std::numbers::ln2 - ln2_high);
    const auto minus = [](const Expr &a, const Expr &b) {
        return Call::make(a.type(), Call::strict_sub, {a, b}, Call::PureIntrinsic);
    };
    const Expr remainder = minus(minus(limited, exponent * ln2_high), exponent * ln2_low);
    Expr mantissa;
    for (const float coefficient : coefficients)
        mantissa = mantissa.defined() ? mantissa * remainder + coefficient : coefficient;
    const Expr power_of_two = reinterpret(x.type(), max(cast(words, exponent) + 127, 0) << 23);
    // It may be infinite, which only strict arithmetic allows.
    return common_subexpression_elimination(
        Call::make(x.type(), Call::strict_mul, {mantissa, power_of_two}, Call::PureIntrinsic));
}

} // namespace sylvite::backend
