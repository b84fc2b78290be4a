#include <sylvite/fp8.h>

#include "backend/algorithm/ir.h"

#include <bit>

namespace sylvite {
namespace {

using namespace backend; // NOLINT(google-build-using-namespace)

struct Format {
    int fraction_bits, bias;
    float largest;
    int largest_code;
    bool has_infinity;
    int sign_place = 7;

    [[nodiscard]] int sign() const { return 1 << sign_place; }
};
constexpr Format e4m3{3, 7, 448.0F, 0x7e, false};
constexpr Format e5m2{2, 15, 57344.0F, 0x7b, true};
constexpr Format e2m1{1, 1, 6.0F, 0x7, false, 3};

constexpr int float_fraction_bits = 23, float_bias = 127;
constexpr int float_infinity = 0x7f800000, float_nan = 0x7fc00000;

constexpr int power_of_two_bits(int exponent) {
    return (float_bias + exponent) << float_fraction_bits;
}

void require_code(const Expr &code) {
    require(code.defined(), "an FP8 code is an undefined Expr");
    require(code.type() == UInt(8), "an FP8 code must be a uint8, but ", quoted(code), " is a ", code.type());
}

// Integer operations alone, so that no floating-point mode or simplification can change the result.
Expr decode(const Expr &code, const Format &format) {
    require_code(code);
    const Expr size = cast<uint32_t>(code) & 0x7f;
    const Expr normal = (size << (float_fraction_bits - format.fraction_bits)) + power_of_two_bits(-format.bias);
    const int subnormal_shift = (format.bias - 1 + format.fraction_bits) << float_fraction_bits;
    const Expr subnormal = reinterpret<uint32_t>(cast<float>(size)) - subnormal_shift;
    Expr special = make_const(UInt(32), float_nan);
    if (format.has_infinity) special = select(size == format.largest_code + 1, float_infinity, special);
    const Expr bits = select(size > format.largest_code, special, size >= (1 << format.fraction_bits), normal, size > 0,
                             subnormal, size);
    return reinterpret<float>(bits | (cast<uint32_t>(code) & 0x80) << 24);
}

Expr encode(const Expr &value, const Format &format) {
    require(value.defined(), "the value to encode as FP8 is an undefined Expr");
    const int dropped = float_fraction_bits - format.fraction_bits;
    const Expr bits = reinterpret<uint32_t>(cast<float>(value));
    const Expr unclamped = bits & 0x7fffffff;
    const Expr size = min(unclamped, std::bit_cast<int>(format.largest));
    const Expr rounding = (size >> dropped & 1) + ((1 << (dropped - 1)) - 1);
    const Expr normal = (size - power_of_two_bits(-format.bias) + rounding) >> dropped;
    // Adding this leaves a subnormal's code in the lowest bits. strict_float() would reach into `value` too.
    const int aligner = power_of_two_bits(dropped + 1 - format.bias);
    const Expr aligned = Call::make(Float(32), Call::strict_add,
                                    {reinterpret<float>(size), std::bit_cast<float>(aligner)}, Call::PureIntrinsic);
    const Expr subnormal = reinterpret<uint32_t>(aligned) - aligner;
    const Expr code = select(size < power_of_two_bits(1 - format.bias), subnormal, normal) |
                      (bits >> (31 - format.sign_place) & format.sign());
    return common_subexpression_elimination(cast<uint8_t>(select(unclamped > float_infinity, format.sign() - 1, code)));
}

} // namespace

Halide::Expr decode_e4m3(const Halide::Expr &code) {
    return decode(code, e4m3);
}

Halide::Expr decode_e5m2(const Halide::Expr &code) {
    return decode(code, e5m2);
}

Halide::Expr encode_e4m3(const Halide::Expr &value) {
    return encode(value, e4m3);
}

Halide::Expr encode_e5m2(const Halide::Expr &value) {
    return encode(value, e5m2);
}

Halide::Expr decode_e2m1(const Halide::Expr &code) {
    require_code(code);
    const Expr size = cast<uint32_t>(code) & 7;
    const Expr normal = (size << (float_fraction_bits - 1)) + power_of_two_bits(-1);
    const Expr bits = select(size > 1, normal, size * power_of_two_bits(-1));
    return reinterpret<float>(bits | (cast<uint32_t>(code) & 8) << 28);
}

Halide::Expr encode_e2m1(const Halide::Expr &value) {
    return encode(value, e2m1);
}

Halide::Expr decode_e8m0(const Halide::Expr &code) {
    require_code(code);
    // 2^-127 is subnormal.
    const Expr power = max(cast<uint32_t>(code) << float_fraction_bits, 1 << (float_fraction_bits - 1));
    return reinterpret<float>(select(code == 255, float_nan, power));
}

} // namespace sylvite
