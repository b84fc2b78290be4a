// What a row's folds have reached, and how parts of a row combine.
#pragma once
#include "maths.cuh"

/// `peak` is the largest exponent, which the kernel finds anyway. A corrected sum has the exponential in its term.
enum class FoldKind { sum, corrected_sum, maximum, minimum, peak };

INLINE float minus_infinity() {
    return __uint_as_float(0xff800000);
}

INLINE float identity_of(FoldKind kind) {
    if (kind == FoldKind::sum || kind == FoldKind::corrected_sum) return 0;
    return kind == FoldKind::minimum ? -minus_infinity() : minus_infinity();
}

INLINE float combine(FoldKind kind, float a, float b) {
    if (kind == FoldKind::sum || kind == FoldKind::corrected_sum) return a + b;
    return kind == FoldKind::minimum ? minimum(a, b) : maximum(a, b);
}

template <int folds>
struct Totals {
    float base; // What was taken from the exponents.
    float of_fold[at_least(folds, 1)];
};
