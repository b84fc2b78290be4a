// The fold of the online softmax.
#pragma once
#include "rows/tuple_folds.cuh"

/// The greatest key, and the sum of each weight times exp(key - peak). The sum means nothing if the peak is not finite.
struct Exponentials {
    struct Value {
        float peak, sum;
    };

    static INLINE Value identity() { return {__int_as_float(0xff800000), 0}; }
    /// Only the sum with the lower peak is rescaled.
    static INLINE Value of(Value a, Value b) {
        const float gap = b.peak - origin_at(a.peak), scale = quick_exp(-fabsf(gap));
        return {maximum(a.peak, b.peak), gap > 0 ? fmaf(a.sum, scale, b.sum) : fmaf(b.sum, scale, a.sum)};
    }

    /// Rescales once for each vector.
    template <int size>
    class Along {
    public:
        INLINE void add(const bool (&counts)[size], int, const float (&keys)[size], const float (&weights)[size]) {
            float peak = so_far.peak, sum = -0.0f;
            EACH (i, size)
                if (counts[i]) peak = maximum(peak, keys[i]);
            const float origin = origin_at(peak);
            EACH (i, size) {
                const float term = quick_exp(keys[i] - origin);
                if (counts[i]) sum = fmaf(weights[i], term, sum);
            }
            so_far = {peak, fmaf(so_far.sum, quick_exp(so_far.peak - origin), sum)};
        }

        INLINE Value total() const { return so_far; }

    private:
        Value so_far = identity();
    };

    template <int size>
    class Across {
    public:
        INLINE Across() {
            EACH (i, size) so_far[i] = identity();
        }

        INLINE void add(Unmasked, int, const float (&keys)[size], const float (&weights)[size]) {
            EACH (i, size) so_far[i] = of(so_far[i], {keys[i], weights[i]});
        }

        INLINE Value total(int i) const { return so_far[i]; }

    private:
        Value so_far[size];
    };

private:
    /// Keys of minus infinity then add 0, and not NaN, even before any other has come.
    static INLINE float origin_at(float peak) { return fmaxf(peak, __int_as_float(0xff7fffff)); }
};
