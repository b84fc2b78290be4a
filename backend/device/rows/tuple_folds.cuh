// Folds whose totals are several values. Each has `Running`, which takes a thread's vectors more cheaply than `of`.
#pragma once
#include "rows/folds.cuh"

enum class Nans { lose, first_wins, last_wins };

#pragma pack(push, 4) // Totals lie in arrays of words.
template <class Key>
struct Winner {
    Key key;
    int column; // Or -1, if there was no term.
};
#pragma pack(pop)

/// The best key and its column.
template <class Key, bool greatest, bool takes_last_tie, Nans nans>
struct Selection {
    using Value = Winner<Key>;
    static constexpr bool is_float = same<Key, float> || same<Key, double>;
    static constexpr bool nans_win = nans != Nans::lose;

    static INLINE Value identity() {
        if constexpr (is_float) {
            return {Key(__int_as_float(greatest ? 0xff800000 : 0x7f800000)), -1};
        } else {
            constexpr Key lowest = Key(-1) < 0 ? Key(1ull << (8 * sizeof(Key) - 1)) : 0;
            return {greatest ? lowest : Key(~lowest), -1};
        }
    }
    static INLINE Value of_term(Key key, int column) { return {key, column}; }
    static INLINE Value of(Value a, Value b) { return beats(b, a) ? b : a; }

    /// Keeps the best vector whole, so that only one is ever searched for its best element.
    template <int size>
    class Running {
    public:
        INLINE void add(const Key (&terms)[size], const bool (&counts)[size], int first_column) {
            Key keys[size];
            u32 bits = 0;
            EACH (i, size) {
                keys[i] = counts[i] ? terms[i] : has_nan_fill ? Key(__int_as_float(0x7fffffff)) : identity().key;
                bits |= u32(counts[i]) << i;
            }
            // A peeled vector may start before its row, but never ends before it.
            Value top = {keys[0], first_column + size - 1};
            EACH (i, size - 1) top.key = better(top.key, keys[i + 1]);
            const bool wins = (has_nan_fill || bits != 0) & beats(top, best);
            EACH (i, size) kept[i] = wins ? keys[i] : kept[i];
            counted = wins ? bits : counted;
            best = {wins ? top.key : best.key, wins ? top.column : best.column};
        }

        INLINE Value total() const {
            Value found = {best.key, 0}; // Zeros tie, so the key too must be the element's own.
            EACH (step, size) {
                const int i = takes_last_tie ? step : size - 1 - step;
                if (kept[i] == best.key && (has_nan_fill || (counted >> i & 1) != 0)) found = {kept[i], i};
            }
            EACH (step, nans_win ? size : 0) {
                const int i = nans == Nans::last_wins ? step : size - 1 - step;
                if (kept[i] != kept[i]) found.column = i;
            }
            return best.column < 0 ? identity() : Value{found.key, best.column - (size - 1) + found.column};
        }

    private:
        static constexpr bool has_nan_fill = is_float && !nans_win; // What does not count then needs no bit.

        Key kept[size] = {};
        u32 counted = 0;
        Value best = identity();
    };

private:
    static INLINE Key better(Key a, Key b) {
        if constexpr (is_float && !nans_win) {
            return greatest ? fmax(a, b) : fmin(a, b);
        } else {
            return greatest ? maximum(a, b) : minimum(a, b);
        }
    }

    /// A column of -1 loses either way.
    static INLINE bool wins_tie(int column, int other, bool last) {
        return last ? column > other : u32(column) < u32(other);
    }

    /// Where NaNs lose, `b` is never one. Operators that short-circuit would become branches.
    static INLINE bool beats(Value a, Value b) {
        const bool by_number = (greatest ? a.key > b.key : a.key < b.key) |
                               ((a.key == b.key) & wins_tie(a.column, b.column, takes_last_tie));
        if constexpr (!nans_win) return by_number;
        const bool is_better_nan = (b.key == b.key) | wins_tie(a.column, b.column, nans == Nans::last_wins);
        return by_number | ((a.key != a.key) & is_better_nan);
    }
};

/// The count, the mean, and the sum of squared deviations from it, joined as Chan, Golub and LeVeque do.
struct Moments {
    struct Value {
        float count, mean, squares;
    };
    static constexpr bool rounds_by_order = true;

    static INLINE Value identity() { return {0, 0, 0}; }
    static INLINE Value of_term(float term, int) { return {1, term, -0.0f}; }
    static INLINE Value of(Value a, Value b) {
        const float count = a.count + b.count, gap = b.mean - a.mean;
        const float share = a.count == 0 ? 1 : b.count * quick_inverse(count);
        return {count, fmaf(gap, share, a.mean), fmaf(gap * (a.count * share), gap, a.squares + b.squares)};
    }

    /// Sums a vector's deviations from the mean so far, or at first from one of its own terms, so little cancels.
    template <int size>
    class Running {
    public:
        INLINE void add(const float (&terms)[size], const bool (&counts)[size], int) {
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
};

/// Adds the terms of vector `v` that are inside the row and the mask.
template <class Chunk, class Term, int size, class Running>
INLINE void fold_along(const Chunk &chunk, int v, const Term (&terms)[size], const bool (&mask)[size],
                       Running &running) {
    chunk.with_inside(v, [&](int first_column, u32 inside) INLINE_LAMBDA {
        bool counts[size];
        EACH (i, size) counts[i] = mask[i] && (inside >> i & 1) != 0;
        running.add(terms, counts, first_column);
    });
}

/// Likewise, when each element is of a row of its own.
template <class Fold, class Chunk, class Term, int size>
INLINE void fold_across(const Chunk &chunk, int v, const Term (&terms)[size], const bool (&mask)[size],
                        typename Fold::Value (&totals)[size]) {
    typename Fold::Value singles[size];
    EACH (i, size) singles[i] = mask[i] ? Fold::of_term(terms[i], chunk.w_at(v)) : Fold::identity();
    chunk.template fold<Fold>(v, singles, totals);
}
