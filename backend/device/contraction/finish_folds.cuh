// Combines the partial totals of a product's folds along n, and writes the outputs that have a value for each row.
#pragma once
#include "instructions/grid.cuh"
#include "tile/row_totals.cuh"

using sylvite::abi::finish_folds_threads;
using sylvite::abi::FinishFoldsParams;

/// The totals of every `step`-th run from `first`. It waits for the previous kernel, so it comes before other accesses.
template <class Algorithm>
INLINE RowTotals<Algorithm> gather_runs(const FoldParams &p, const Batch &batch, int m, int first, int step) {
    using Totals = RowTotals<Algorithm>;
    constexpr int in_flight = Totals::count <= 4 ? sylvite::abi::finish_folds_in_flight : 2;
    const u32 *at = partial_total<u32, Algorithm::batch_dims>(p, 0, batch, first, m, p.by_rows);
    const i64 stride = p.by_rows ? step : i64(step) * p.m;
    // Nothing hides this kernel, so it waits only when its addresses are ready.
    asm volatile("" ::"l"(at), "l"(stride));
    wait_for_previous_kernel();
    Totals totals = Totals::identity();
#pragma unroll 1
    for (int left = p.runs - first; left > 0; left -= in_flight * step) {
        Totals parts[in_flight];
        EACH (i, in_flight) {
            parts[i] = Totals::identity();
            if (i * step < left)
                EACH (fold, Totals::count) parts[i].word[fold] = at[fold * p.per_fold];
            at += stride;
        }
        EACH (i, in_flight) totals.merge(parts[i]);
    }
    return totals;
}

/// Neighbouring lanes take a block's rows, and the threads of one row share its runs.
template <class Algorithm>
INLINE void run_finish_folds(const FinishFoldsParams &p, const Algorithm &algorithm) {
    using Totals = RowTotals<Algorithm>;
    constexpr int warps = finish_folds_threads / 32;
    __shared__ Totals of_warp[warps][32];
    let_next_kernel_start();
    const u32 rows = 1 << p.log2_rows, blocks = ((p.end_m - p.first_m - 1) >> p.log2_rows) + 1;
    const int m = p.first_m + blockIdx.x % blocks * rows + (threadIdx.x & (rows - 1));
    Batch batch = unflatten_batch<Algorithm::batch_dims>(blockIdx.x / blocks, p.folds.batch);
    EACH (d, Algorithm::batch_dims) batch.at[d] += p.first_batch[d];

    Totals totals = gather_runs<Algorithm>(p.folds, batch, min(m, p.end_m - 1), threadIdx.x >> p.log2_rows,
                                           finish_folds_threads >> p.log2_rows);
#pragma unroll 1
    for (int bit = rows; bit < 32; bit *= 2) totals.merge(totals.of_lane(bit));
    of_warp[threadIdx.x / 32][lane_index()] = totals;
    __syncthreads();
    if (threadIdx.x >= rows || m >= p.end_m) return;
    EACH (other, warps - 1) totals.merge(of_warp[other + 1][lane_index()]);
    algorithm.finish_row(batch, m, totals);
}
