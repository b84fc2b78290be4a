// Where the tiles leave their parts of a fold along n, for a second kernel to combine in a fixed order.
#pragma once
#include "rows/folds.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::fold_run_columns;
using sylvite::abi::FoldParams;

template <class Value, int batch_dims>
INLINE Value *partial_total(const FoldParams &p, int fold, const Batch &batch, int run, int m, bool by_rows = false) {
    i64 matrix = 0;
    EACH (d, batch_dims) matrix = matrix * p.batch[batch_dims - 1 - d] + batch.at[batch_dims - 1 - d];
    Value *const first = reinterpret_cast<Value *>(p.partials) + fold * p.per_fold;
    return by_rows ? first + (matrix * p.m + m) * p.runs + run : first + (matrix * p.runs + run) * p.m + m;
}

/// A sum whose terms have the factor exp(x - peak), where the peak is the partial total of the fold in `slot`: a
/// maximum.
template <int slot>
struct RescaledSum : Sum<float> {
    static constexpr int peak = slot;

    /// What turns a sum under the peak `from` into one under `to`. It is 0, and not NaN, if both are minus infinity.
    static INLINE float factor(float from, float to) { return quick_exp(from - fmaxf(to, -0x1.fffffep127f)); }
};

template <class Fold>
concept IsRescaled = requires { Fold::peak; };
