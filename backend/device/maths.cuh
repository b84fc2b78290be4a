// Halide's operators and functions, where CUDA's own differ in meaning or cost too much.
#pragma once
#include "scalars.cuh"

// Halide's integer division rounds so that the remainder is never negative, and both are 0 for a divisor of 0.
template <class T>
INLINE T euclidean_div(T a, T b) {
    if (b == 0) return 0;
    if constexpr (T(-1) < T(0)) {
        if (b == -1) return T(0 - Bits<sizeof(T)>(a));
        if (a % b < 0) return a / b + (b > 0 ? -1 : 1);
    }
    return a / b;
}

template <class T>
INLINE T euclidean_mod(T a, T b) {
    return b == 0 ? T(0) : T(Bits<sizeof(T)>(a) - Bits<sizeof(T)>(euclidean_div(a, b)) * Bits<sizeof(T)>(b));
}

template <class T>
INLINE T floored_mod(T a, T b) {
    return a - b * floor(a / b);
}

/// Halide's abs, which gives integers an unsigned type.
template <class T>
INLINE auto magnitude(T a) {
    if constexpr (same<T, float> || same<T, double>) {
        return fabs(a);
    } else {
        return Bits<sizeof(T)>(a < 0 ? 0 - Bits<sizeof(T)>(a) : a);
    }
}

template <class T>
INLINE T count_ones(T a) {
    return __popcll(Bits<sizeof(T)>(a));
}

template <class T>
INLINE T leading_zeros(T a) {
    return __clzll(Bits<sizeof(T)>(a)) - (64 - 8 * sizeof(T));
}

template <class T>
INLINE T trailing_zeros(T a) {
    return a == 0 ? 8 * sizeof(T) : __ffsll(Bits<sizeof(T)>(a)) - 1;
}

// Halide leaves the maximum of a NaN open. Here it is NaN, as in PyTorch.
template <class T>
INLINE T maximum(T a, T b) {
    return a > b || a != a ? a : b;
}
template <class T>
INLINE T minimum(T a, T b) {
    return a < b || a != a ? a : b;
}
INLINE float maximum(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
INLINE float minimum(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

INLINE float quick_inverse(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_sqrt(float x) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
    return x;
}

/// A subnormal divisor counts as 0.
INLINE float quick_divide(float a, float b) {
    return a * quick_inverse(b);
}

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_exp(float x) {
    return quick_exp2(x * 1.4426950408889634f);
}

/// Within 1e-6. With the 1 added, erf needs no care near 0, which halves its cost.
INLINE float one_plus_erf(float x) {
    const float size = fabsf(x);
    float exponent = -0.00294408f; // A minimax fit to log2(1 - erf), weighted for absolute error.
    exponent = fmaf(exponent, size, 0.0295898f);
    exponent = fmaf(exponent, size, -0.14866537f);
    exponent = fmaf(exponent, size, -0.9185095f);
    exponent = fmaf(exponent, size, -1.627889f);
    const float tail = quick_exp2(exponent * size);
    return x < 0 ? tail : 2.0f - tail;
}

/// Any order of calls gives the same result. NaN wins.
INLINE void atomic_maximum(float *at, float value) {
    if (value != value) value = __int_as_float(0x7fffffff);
    if (__float_as_int(value) >= 0) {
        atomicMax(reinterpret_cast<int *>(at), __float_as_int(value));
    } else {
        atomicMin(reinterpret_cast<u32 *>(at), __float_as_uint(value));
    }
}
