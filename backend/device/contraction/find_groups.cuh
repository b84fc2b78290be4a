// Finds the runs of neighbouring rows that have one index, and cuts them into tiles. It is a single block.
#pragma once
#include "instructions/grid.cuh"
#include "maths.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::find_groups_threads;
using sylvite::abi::FindGroupsParams;

/// The fold of the values of all the threads before this one. 0 must be its identity.
template <class Fold>
INLINE int fold_of_earlier_threads(int value, Fold fold) {
    __shared__ int of_warp[find_groups_threads / 32];
    const int lane = lane_index(), warp = threadIdx.x / 32;
    EACH (bit, 5) {
        const int earlier = __shfl_up_sync(~0u, value, 1 << bit);
        if (lane >= 1 << bit) value = fold(value, earlier);
    }
    if (lane == 31) of_warp[warp] = value;
    __syncthreads();
    int before = lane < warp ? of_warp[lane] : 0;
    EACH (bit, 5) before = fold(before, __shfl_xor_sync(~0u, before, 1 << bit));
    value = __shfl_up_sync(~0u, value, 1);
    return lane > 0 ? fold(before, value) : before;
}

/// A bit for each of this thread's `share` of the `count` rows from `first` that starts a run. `share` divides 32.
template <class Algorithm>
INLINE u32 find_starts(const FindGroupsParams &p, const Algorithm &algorithm, int first, int count, int share) {
    __shared__ u32 words[find_groups_threads];
#pragma unroll 4
    for (int word = threadIdx.x / 32; word * 32 < count; word += find_groups_threads / 32) {
        const int own = word * 32 + lane_index(), m = first + min(own, count - 1);
        const bool differs = algorithm.group_of(m) != algorithm.group_of(max(m - 1, p.first_m));
        const u32 starts = __ballot_sync(~0u, own < count && (differs || m == p.first_m));
        if (lane_index() == 0) words[word] = starts;
    }
    __syncthreads();
    const int own = threadIdx.x * share;
    return own < count ? words[own / 32] >> own % 32 & ~0u >> (32 - share) : 0;
}

template <class Algorithm>
INLINE void run_find_groups(const FindGroupsParams &p, const Algorithm &algorithm) {
    __shared__ int2 carried;
    let_next_kernel_start();
    int *list = reinterpret_cast<int *>(p.row_tiles);
    int tiles = 0, group_start = 0;
    wait_for_previous_kernel();
    for (int done = p.first_m, count; done < p.end_m; done += count) {
        count = min(p.end_m - done, 32 * find_groups_threads);
        const int share = 1 << (32 - __clz((count - 1) / find_groups_threads));
        const u32 starts = find_starts(p, algorithm, done, count, share);
        const int first = done + min(int(share * threadIdx.x), count), rows = min(done + count - first, share);
        const int last_start = starts != 0 ? first + (31 - __clz(starts)) : 0;
        group_start = max(group_start, fold_of_earlier_threads(last_start, [](int a, int b) { return max(a, b); }));
        const int first_cut = p.rows - 1 - (first - group_start + (p.rows - 1u)) % p.rows;
        const auto for_each_tile = [&](auto visit) {
            u32 left = starts;
            for (int row = first_cut;; row += p.rows) {
                if (left != 0 && __ffs(left) - 1 <= row) {
                    row = __ffs(left) - 1;
                    left &= left - 1;
                }
                if (row >= rows) return;
                visit(first + row);
            }
        };
        int own = 0;
        for_each_tile([&](int) { own++; });
        tiles += fold_of_earlier_threads(own, [](int a, int b) { return a + b; });
        for_each_tile([&](int m) { list[++tiles] = m; });
        if (threadIdx.x == find_groups_threads - 1) carried = {tiles, max(group_start, last_start)};
        __syncthreads();
        tiles = carried.x;
        group_start = carried.y;
    }
    if (threadIdx.x == 0) {
        list[0] = tiles;
        list[tiles + 1] = p.end_m;
    }
}
