// Where the tiles leave their parts of a fold along n, for a second kernel to combine in a fixed order.
#pragma once
#include "tile/coordinates.cuh"

using sylvite::abi::fold_run_columns;
using sylvite::abi::FoldParams;

template <class Value, int batch_dims>
INLINE Value *partial_total(const FoldParams &p, int fold, const Batch &batch, int run, int m) {
    i64 matrix = 0;
    EACH (d, batch_dims) matrix = matrix * p.batch[batch_dims - 1 - d] + batch.at[batch_dims - 1 - d];
    return reinterpret_cast<Value *>(p.partials) + fold * p.per_fold + (matrix * p.runs + run) * p.m + m;
}
