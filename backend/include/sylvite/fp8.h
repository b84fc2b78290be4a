// FP8 in Halide algorithms. Codes are stored as uint8. The helpers are plain Exprs, so they run on every Halide
// target; Sylvite's back end turns them into native conversions, or into FP8 matrix instructions.
#pragma once
#include <Halide.h>

namespace sylvite {

/// The exact value of a uint8 code, as a float.
Halide::Expr decode_e4m3(const Halide::Expr &code);
Halide::Expr decode_e5m2(const Halide::Expr &code);

/// The uint8 code of `cast<float>(value)`. Rounds to nearest even, saturates (infinities too), and keeps NaN.
Halide::Expr encode_e4m3(const Halide::Expr &value);
Halide::Expr encode_e5m2(const Halide::Expr &value);

/// MXFP4's elements, whose codes are the low 4 bits of a uint8. Decoding ignores the other bits, and encoding clears
/// them. Encoding rounds to nearest even and saturates. The format has no NaN, so that gives 6.
Halide::Expr decode_e2m1(const Halide::Expr &code);
Halide::Expr encode_e2m1(const Halide::Expr &value);

/// MXFP4's scales: 2 to the power of `code` - 127 as a float, or NaN for a code of 255.
Halide::Expr decode_e8m0(const Halide::Expr &code);

} // namespace sylvite
