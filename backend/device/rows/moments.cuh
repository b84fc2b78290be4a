// The fold of Welford's method.
#pragma once
#include "rows/tuple_folds.cuh"

/// The count, the mean, and the sum of squared deviations from it, joined as Chan, Golub and LeVeque do.
struct Moments {
    struct Value {
        float count, mean, squares;
    };
    static constexpr bool rounds_by_order = true;

    static INLINE Value identity() { return {0, 0, 0}; }
    static INLINE Value of(Value a, Value b) {
        const float count = a.count + b.count, gap = b.mean - a.mean;
        const float share = a.count == 0 ? 1 : b.count * quick_inverse(count);
        return {count, fmaf(gap, share, a.mean), fmaf(gap * (a.count * share), gap, a.squares + b.squares)};
    }

    /// Sums a vector's deviations from the mean so far, or at first from one of its own terms, so little cancels.
    template <int size>
    class Along {
    public:
        INLINE void add(const bool (&counts)[size], int, const float (&terms)[size]) {
            float any_term = 0, added = -0.0f, sum = -0.0f, squares = -0.0f;
            EACH (i, size) any_term = counts[i] ? terms[i] : any_term;
            const float origin = so_far.count == 0 ? any_term : so_far.mean;
            EACH (i, size) {
                if (!counts[i]) continue;
                const float deviation = terms[i] - origin;
                added += 1;
                sum += deviation;
                squares = fmaf(deviation, deviation, squares);
            }
            const float count = so_far.count + added, shift = sum * quick_inverse(fmaxf(count, 1));
            so_far = {count, origin + shift, so_far.squares + fmaf(-sum, shift, squares)};
        }

        INLINE Value total() const { return so_far; }

    private:
        Value so_far = identity();
    };

    /// Welford's own step. Without a mask, the rows share a count and its inverse.
    template <int size>
    class Across {
    public:
        template <class Mask>
        INLINE void add(const Mask &counts, int, const float (&terms)[size]) {
            const float shared_count = so_far[0].count;
            EACH (i, size) {
                Value &own = so_far[i];
                const float earlier = same<Mask, Unmasked> ? shared_count : own.count, count = earlier + 1;
                const float share = earlier == 0 ? 1 : quick_inverse(count);
                const float gap = terms[i] - own.mean, mean = fmaf(gap, share, own.mean);
                if (counts[i]) own = {count, mean, fmaf(gap, terms[i] - mean, own.squares)};
            }
        }

        INLINE Value total(int i) const { return so_far[i]; }

    private:
        Value so_far[size] = {};
    };
};
