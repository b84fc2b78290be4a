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

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

INLINE float quick_exp(float x) {
    return quick_exp2(x * 1.4426950408889634f);
}

/// Within 3e-7 of erf, and within 1e-6 of its value.
INLINE float quick_erf(float x) {
    const float size = fminf(fabsf(x), 4.0f), square = x * x;
    const float near_zero = x * (1.12837899f + square * (-0.376068532f + square * 0.110355571f));
    // The polynomial fits log2(1 - erf).
    float tail = 5.43138485e-05f;
    tail = tail * size - 0.000145393235f;
    tail = tail * size - 0.00314447028f;
    tail = tail * size + 0.0305531006f;
    tail = tail * size - 0.149699792f;
    tail = tail * size - 0.918092668f;
    tail = tail * size - 1.62794173f;
    const float far = copysignf(1.0f - quick_exp2(tail * size), x);
    return square >= 0.0625f ? far : near_zero;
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
