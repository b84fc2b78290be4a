// Element types as float64, written from their definitions. Nothing here is shared with the kernels.
#pragma once
#include <sylvite/runtime.h>

#include <span>

namespace sylvite::oracle {

double decode(sylvite_type type, const void *element);

/// Rounds to nearest even. FP8 saturates, and the other floats overflow to infinity.
void encode(sylvite_type type, double value, void *element);

/// The same for a line of elements that lie `stride` bytes apart, except that e5m2 keeps an infinity.
void decode_line(sylvite_type type, const char *first, int64_t stride, std::span<double> values);
void encode_line(sylvite_type type, std::span<const double> values, char *first, int64_t stride);

double rounded(sylvite_type type, double value);

/// The gap between neighbouring values of the type near `value`.
double spacing(sylvite_type type, double value);

double largest(sylvite_type type);

/// The least subnormal, and the least normal value, of a float type.
double least(sylvite_type type);
double least_normal(sylvite_type type);

/// The most that one FP32 rounding adds, relative to its result.
constexpr double fp32_rounding = 0x1p-24;

} // namespace sylvite::oracle
