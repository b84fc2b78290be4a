// Where a tile lies in a batch of matrices, and how long its sides are.
#pragma once
#include "abi/contraction_params.h"
#include "scalars.cuh"

using sylvite::abi::Matrix;
using sylvite::abi::max_batch_dims;

enum class Axis { m, n };

struct Batch {
    int at[max_batch_dims];
};

/// A tile's first output.
struct TileCoord {
    int m, n;
    Batch batch;
    int end_m; // Only where rows are grouped: where the tile's group, or its cluster's rows, end.

    INLINE int along(Axis axis) const { return axis == Axis::m ? m : n; }
};

struct KSpan {
    int begin, end;
};

/// The steps along k that a block sums for a tile.
struct StepRange {
    int first, count;
    /// Only where k is bounded: how far the steps lie past the usual ones, and what is summed of the first and the
    /// last.
    int shift = 0, begin_in_first = 0, end_in_last = 0;

    /// `step` counts from 0.
    INLINE KSpan summed_in(int step, int tile_k) const {
        return {step == 0 ? begin_in_first : 0, step == count - 1 ? end_in_last : tile_k};
    }
};

/// One side of a tile. A launch may narrow it, by whole steps.
template <int widest, int least = widest, int by = 8>
struct Side {
    static constexpr int size = widest, narrowest = least, step = by;
    static constexpr bool narrows = narrowest < size;

    static INLINE int used(int launched) { return narrows ? launched : size; }
};

/// For a number below 2^31. The divisor comes as its multiplier, with a shift in the upper word.
INLINE int quotient(int number, u64 divisor) {
    return __umulhi(2u * number, u32(divisor)) >> u32(divisor >> 32);
}

/// The first element of one batch's matrix.
template <int batch_dims, class T>
INLINE T *batch_data(const Matrix &matrix, const Batch &batch) {
    if (batch_dims > 0 && matrix.pointers) return reinterpret_cast<T *const *>(matrix.pointers)[batch.at[0]];
    T *data = reinterpret_cast<T *>(matrix.data);
    EACH (d, batch_dims) data += batch.at[d] * matrix.batch_stride[d];
    return data;
}

template <int batch_dims>
INLINE Batch unflatten_batch(u32 index, const int (&extents)[max_batch_dims]) {
    Batch batch = {};
    if (index == 0) return batch;
    EACH (d, batch_dims) {
        batch.at[d] = index % extents[d];
        index /= extents[d];
    }
    return batch;
}
