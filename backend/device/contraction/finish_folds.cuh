// Combines the partial totals of a product's folds along n, and writes the outputs that have a value for each row.
#pragma once
#include "instructions/grid.cuh"
#include "tile/fold_partials.cuh"

using sylvite::abi::finish_folds_rows;
using sylvite::abi::finish_folds_threads;

/// A block has a lane for each of its rows, and its warps share the runs.
template <int batch_dims>
struct RowTotals {
    static constexpr int warps = finish_folds_threads / finish_folds_rows;
    static constexpr int in_flight = 8; // Loads of one thread.
    const FoldParams &p;
    Batch batch;
    int m;

    /// Only where `writes()`. It waits for the previous kernel, so it must come before any other access.
    template <class Fold>
    INLINE typename Fold::Value total(int fold) const {
        using Value = typename Fold::Value;
        __shared__ Value of_warp[warps][finish_folds_rows];
        Value value = Fold::identity();
        const int first = threadIdx.x / 32;
        const Value *at = partial_total<Value, batch_dims>(p, fold, batch, first, min(m, p.m - 1));
        const i64 stride = i64(warps) * p.m;
        // Nothing hides this kernel, so it waits only when its addresses are ready.
        asm volatile("" ::"l"(at), "l"(stride));
        wait_for_previous_kernel();
#pragma unroll 1
        for (int left = p.runs - first; left > 0; left -= in_flight * warps) {
            Value parts[in_flight];
            EACH (i, in_flight) {
                parts[i] = i * warps < left ? *at : Fold::identity();
                at += stride;
            }
            EACH (i, in_flight) value = Fold::of(value, parts[i]);
        }
        __syncthreads();
        of_warp[threadIdx.x / 32][lane_index()] = value;
        __syncthreads();
        if (writes())
            EACH (other, warps - 1) value = Fold::of(value, of_warp[other + 1][lane_index()]);
        return value;
    }

    INLINE bool writes() const { return threadIdx.x < finish_folds_rows && m < p.m; }
};

template <class Algorithm>
INLINE void run_finish_folds(const FoldParams &p, const Algorithm &algorithm) {
    const u32 blocks = (p.m - 1) / finish_folds_rows + 1;
    let_next_kernel_start();
    algorithm.finish_rows(
        RowTotals<Algorithm::batch_dims>{p, unflatten_batch<Algorithm::batch_dims>(blockIdx.x / blocks, p.batch),
                                         int(blockIdx.x % blocks * finish_folds_rows + lane_index())});
}
