// Folds whose totals are several values. Each has two classes that take a thread's vectors more cheaply than `of`:
// `Along`, for a vector of one row, and `Across`, for a vector of as many rows, whose columns come in rising order.
#pragma once
#include "rows/folds.cuh"

/// Stands for an array of conditions that all hold.
struct Unmasked {
    INLINE bool operator[](int) const { return true; }
};

/// Adds the terms of vector `v` that are inside the row and the mask. `more` are further values of each term.
template <class Chunk, class Running, class Mask, class Term, int size, class... More>
INLINE void fold_along(const Chunk &chunk, int v, Running &running, const Mask &mask, const Term (&terms)[size],
                       const More &...more) {
    chunk.with_inside(v, [&](int first_column, u32 inside) INLINE_LAMBDA {
        bool counts[size];
        EACH (i, size) counts[i] = mask[i] && (inside >> i & 1) != 0;
        running.add(counts, first_column, terms, more...);
    });
}

/// Likewise, when each element is of a row of its own.
template <class Chunk, class Running, class Mask, class... Terms>
INLINE void fold_across(const Chunk &chunk, int v, Running &running, const Mask &mask, const Terms &...terms) {
    if (chunk.is_touched(v)) running.add(mask, chunk.w_of(v), terms...);
}
