// The fold of argmax() and its kin.
#pragma once
#include "rows/tuple_folds.cuh"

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
    static constexpr bool has_nan_fill = is_float && !nans_win; // What does not count then needs no bit.

    static INLINE Value identity() {
        if constexpr (is_float) {
            return {Key(__int_as_float(greatest ? 0xff800000 : 0x7f800000)), -1};
        } else {
            constexpr Key lowest = Key(-1) < 0 ? Key(1ull << (8 * sizeof(Key) - 1)) : 0;
            return {greatest ? lowest : Key(~lowest), -1};
        }
    }
    static INLINE Value of(Value a, Value b) { return beats(b, a) ? b : a; }

    /// The key that stands for a term which does not count.
    static INLINE Key fill() { return has_nan_fill ? Key(__int_as_float(0x7fffffff)) : identity().key; }

    static INLINE Key better(Key a, Key b) {
        if constexpr (has_nan_fill) {
            return greatest ? fmax(a, b) : fmin(a, b);
        } else {
            return greatest ? maximum(a, b) : minimum(a, b);
        }
    }

    static INLINE bool beats(Value a, Value b) {
        return beats(a.key, b.key, wins_tie(a.column, b.column, takes_last_tie),
                     wins_tie(a.column, b.column, nans == Nans::last_wins));
    }

    /// The best term of a vector. `top` has its key, and the vector's last column: a peeled vector may start before
    /// its row, but never ends before it.
    template <int size>
    static INLINE Value search(const Key (&keys)[size], u32 counted, Value top) {
        Value found = {top.key, 0}; // Zeros tie, so the key too must be the element's own.
        EACH (step, size) {
            const int i = takes_last_tie ? step : size - 1 - step;
            if (keys[i] == top.key && (has_nan_fill || (counted >> i & 1) != 0)) found = {keys[i], i};
        }
        EACH (step, nans_win ? size : 0) {
            const int i = nans == Nans::last_wins ? step : size - 1 - step;
            if (keys[i] != keys[i]) found.column = i;
        }
        return top.column < 0 ? identity() : Value{found.key, top.column - (size - 1) + found.column};
    }

    /// Keeps the best vector whole, so that only one is ever searched for its best element.
    template <int size>
    class Along {
    public:
        INLINE void add(const bool (&counts)[size], int first_column, const Key (&terms)[size]) {
            Key keys[size];
            u32 bits = 0;
            EACH (i, size) {
                keys[i] = counts[i] ? terms[i] : fill();
                bits |= u32(counts[i]) << i;
            }
            Value top = {keys[0], first_column + size - 1};
            EACH (i, size - 1) top.key = better(top.key, keys[i + 1]);
            const bool wins = (has_nan_fill || bits != 0) & beats(top, best);
            EACH (i, size) kept[i] = wins ? keys[i] : kept[i];
            counted = wins ? bits : counted;
            best = {wins ? top.key : best.key, wins ? top.column : best.column};
        }

        INLINE Value total() const { return search(kept, counted, best); }

    private:
        Key kept[size] = {};
        u32 counted = 0;
        Value best = identity();
    };

    /// Once every row has a term, the order of the columns settles ties, and only keys need be compared.
    template <int size>
    class Across {
    public:
        INLINE Across() {
            EACH (i, size) best[i] = identity();
        }

        template <class Mask>
        INLINE void add(const Mask &counts, int column, const Key (&keys)[size]) {
            const auto take = [&](int i, bool is_better) INLINE_LAMBDA {
                const bool wins = counts[i] & is_better;
                best[i] = {wins ? keys[i] : best[i].key, wins ? column : best[i].column};
            };
            if (takes_last_tie || columns_or >= 0) {
                EACH (i, size) take(i, beats(keys[i], best[i].key, takes_last_tie, nans == Nans::last_wins));
            } else {
                EACH (i, size) take(i, beats({keys[i], column}, best[i]));
                columns_or = 0;
                EACH (i, size) columns_or |= best[i].column;
            }
        }

        INLINE Value total(int i) const { return best[i]; }

    private:
        Value best[size];
        int columns_or = -1; // Negative while some row has no term.
    };

private:
    /// A column of -1 loses either way.
    static INLINE bool wins_tie(int column, int other, bool last) {
        return last ? column > other : u32(column) < u32(other);
    }

    /// Where NaNs lose, `b` is never one. Operators that short-circuit would become branches.
    static INLINE bool beats(Key a, Key b, bool takes_tie, bool takes_tie_of_nans) {
        const bool by_number = (greatest ? a > b : a < b) | ((a == b) & takes_tie);
        if constexpr (!nans_win) return by_number;
        return by_number | ((a != a) & ((b == b) | takes_tie_of_nans));
    }
};
