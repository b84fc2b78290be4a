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

template <class Algorithm>
INLINE void run_find_groups(const FindGroupsParams &p, const Algorithm &algorithm) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    const int share = (p.end_m - p.first_m - 1) / find_groups_threads + 1;
    const int first = p.first_m + min(i64(threadIdx.x) * share, i64(p.end_m - p.first_m));
    const int end = first + min(share, p.end_m - first);
    const auto for_each_row = [&](auto visit) {
        if (first == end) return;
        int previous = algorithm.group_of(max(first - 1, p.first_m));
#pragma unroll 4
        for (int m = first; m < end; m++) {
            const int group = algorithm.group_of(m);
            visit(m, m == p.first_m || group != previous);
            previous = group;
        }
    };

    int last_start = 0;
    for_each_row([&](int m, bool starts_group) { last_start = starts_group ? m : last_start; });
    const int group_start = fold_of_earlier_threads(last_start, [](int a, int b) { return max(a, b); });
    const auto for_each_tile = [&](auto visit) {
        int in_tile = (first - group_start) % p.rows;
        for_each_row([&](int m, bool starts_group) {
            if (starts_group || in_tile == p.rows) in_tile = 0;
            if (in_tile++ == 0) visit(m);
        });
    };

    int own = 0;
    for_each_tile([&](int) { own++; });
    int tiles = fold_of_earlier_threads(own, [](int a, int b) { return a + b; });
    int *list = reinterpret_cast<int *>(p.row_tiles);
    for_each_tile([&](int m) { list[++tiles] = m; });
    if (threadIdx.x == find_groups_threads - 1) {
        list[0] = tiles;
        list[tiles + 1] = p.end_m;
    }
}
