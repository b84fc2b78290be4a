// Finds the runs of neighbouring rows that have one index, and cuts them into tiles.
#pragma once
#include "instructions/grid.cuh"
#include "maths.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::FindGroupsParams;

/// A bit for each row that starts a tile, if they fit a warp.
template <class Algorithm>
INLINE u32 find_tile_starts(const FindGroupsParams &p, const Algorithm &algorithm) {
    const int lane = lane_index(), group = algorithm.group_of(min(p.first_m + lane, p.end_m - 1));
    const u32 group_starts = __ballot_sync(~0u, __shfl_up_sync(~0u, group, 1) != group) | 1;
    const u32 in_group = __clz(group_starts << (31 - lane));
    // Tiles are multiples of 8 rows.
    const bool starts = in_group == 0 || in_group == p.rows || in_group == 2 * p.rows || in_group == 3 * p.rows;
    return __ballot_sync(~0u, starts && p.first_m + lane < p.end_m);
}

/// Sets the bit of each of a warp's rows that starts a run. A lane's `row` counts from `first`, as the bits do.
template <class Algorithm>
INLINE void mark_group_starts(const FindGroupsParams &p, const Algorithm &algorithm, int first, int row, u32 *words) {
    const int count = p.end_m - first, m = first + min(row, count - 1);
    const bool differs = algorithm.group_of(m) != algorithm.group_of(max(m - 1, p.first_m));
    const u32 starts = __ballot_sync(~0u, row < count && (differs || m == p.first_m));
    if (lane_index() == 0 && row < count) words[row / 32] = starts;
}

/// A whole block's, in shared memory. It can mark `most_rows` at once, which are all of them or 32 for each thread.
template <int threads, int most_rows>
class GroupSearch {
public:
    /// The list is complete after the block's next barrier.
    template <class Algorithm>
    INLINE void list_tiles(const FindGroupsParams &p, const Algorithm &algorithm) {
        int *list = reinterpret_cast<int *>(p.row_tiles);
        int tiles = 0, group_start = 0;
#pragma unroll 1
        for (int done = p.first_m;; done += 32 * threads) {
            // A thread's share of the rows divides 32.
            const int count = min(p.end_m - done, 32 * threads), share = 1 << (32 - __clz((count - 1) / threads));
            const u32 *words = reinterpret_cast<const u32 *>(p.group_starts) + u32(done - p.first_m) / 32;
            if (p.group_starts == 0) {
#pragma unroll(most_rows > 16 * threads ? 4 : 1)
                for (int row = threadIdx.x; row - lane_index() < count; row += threads)
                    mark_group_starts(p, algorithm, done, row, own_starts);
                __syncthreads();
                words = own_starts;
            }
            const int before = min(int(share * threadIdx.x), count), first = done + before,
                      rows = min(count - before, share);
            const u32 starts = rows > 0 ? words[before / 32] >> before % 32 & ~0u >> (32 - share) : 0;
            const int last_start = starts != 0 ? first + (31 - __clz(starts)) : 0;
            const auto later = [](int a, int b) { return max(a, b); };
            group_start = max(group_start, fold_of_earlier_threads(last_start, of_warp[0], later));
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
            tiles += fold_of_earlier_threads(own, of_warp[1], [](int a, int b) { return a + b; });
            for_each_tile([&](int m) { list[++tiles] = m; });
            if (done + count == p.end_m) break;
            if (threadIdx.x == threads - 1) carried = {tiles, max(group_start, last_start)};
            __syncthreads();
            tiles = carried.x;
            group_start = carried.y;
        }
        if (threadIdx.x == threads - 1) {
            list[0] = tiles;
            list[tiles + 1] = p.end_m;
        }
    }

private:
    /// The fold of the values of all the threads before this one. 0 must be its identity.
    template <class Fold>
    static INLINE int fold_of_earlier_threads(int value, int *totals, Fold fold) {
        const int lane = lane_index(), warp = threadIdx.x / 32;
        EACH (bit, 5) {
            const int earlier = __shfl_up_sync(~0u, value, 1 << bit);
            if (lane >= 1 << bit) value = fold(value, earlier);
        }
        if (lane == 31) totals[warp] = value;
        __syncthreads();
        int before = lane < warp ? totals[lane] : 0;
        EACH (bit, 5) before = fold(before, __shfl_xor_sync(~0u, before, 1 << bit));
        value = __shfl_up_sync(~0u, value, 1);
        return lane > 0 ? fold(before, value) : before;
    }

    u32 own_starts[most_rows / 32];
    int of_warp[2][threads / 32];
    int2 carried;
};
