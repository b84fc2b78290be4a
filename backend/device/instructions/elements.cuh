// The types that only matrix instructions have, and their sums.
#pragma once
#include "scalars.cuh"

/// A float whose last 13 bits are ignored.
struct tf32 {
    u32 bits;
};

template <class Element>
constexpr bool is_integer = same<Element, i8> || same<Element, u8>;

/// An accumulator is floats, which hold the bits of an integer sum unchanged.
template <class Sum>
INLINE float add_sums(float a, float b) {
    if constexpr (same<Sum, float>) return a + b;
    return __uint_as_float(__float_as_uint(a) + __float_as_uint(b));
}
