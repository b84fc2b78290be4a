// The epilogue of kernels that work on one tile. Sums pass through shared memory, where they are turned to lie
// along n, and where the splits of k are added, always in the same order.
#pragma once
#include "contraction/terms.cuh"

struct SumTile {
    // The padding keeps a warp's fragment stores on distinct banks.
    static constexpr int pitch = Schedule::tile_n + (Schedule::swap_operands ? 4 : 8);
    alignas(16) float sums[Schedule::tile_m][pitch];

    /// Takes a warp's fragments: 16 rows of the matrix instruction, by `count` * 2 of its columns.
    template <int count>
    INLINE void put(const float (&fragments)[count], int first_row, int first_column) {
        EACH (pair, count / 2) {
            const int row = first_row + lane_index() / 4 + pair % 2 * 8;
            const int column = first_column + lane_index() % 4 * 2 + pair / 2 * 8;
            if constexpr (Schedule::swap_operands) {
                EACH (i, 2) sums[column + i][row] = fragments[2 * pair + i];
            } else {
                *reinterpret_cast<float2 *>(&sums[row][column]) = {fragments[2 * pair], fragments[2 * pair + 1]};
            }
        }
    }
};

struct RunOfFour {
    static constexpr int size = 4, run = 4;
    static constexpr int row(int) { return 0; }
    static constexpr int column(int i) { return i; }
};

INLINE void add_to(float4 &total, float4 more) {
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
}

INLINE float4 *partial_at(const ContractionParams &p, int split, int row, int column) {
    const i64 tile = i64(blockIdx.x) * p.global_splits + split;
    return reinterpret_cast<float4 *>(p.partials) + ((tile * Schedule::tile_m + row) * Schedule::tile_n + column) / 4;
}

INLINE float4 total_at(const ContractionParams &p, const SumTile &tile, int row, int column) {
    const float4 *local = reinterpret_cast<const float4 *>(&tile.sums[row][column]);
    if constexpr (Schedule::max_splits == 1) return *local;
    float4 total = {};
    if (p.pass == Pass::add_partials) {
#pragma unroll 4
        for (int split = 0; split < p.global_splits; split++) add_to(total, *partial_at(p, split, row, column));
        return total;
    }
    if (p.cluster_splits == 1) return *local;
#pragma unroll 4
    for (int split = 0; split < p.cluster_splits; split++)
        add_to(total, *in_block(local, split * cluster_blocks + blockIdx.x % cluster_blocks));
    return total;
}

/// Finishes this block's share of the tile: the blocks that split k also split the outputs.
template <int threads>
INLINE void finish_tile(const ContractionParams &p, const Arguments &args, const Place &place, const SumTile &tile,
                        const Terms &terms, int thread) {
    using Run = Patch<RunOfFour>;
    constexpr int runs_per_row = out_tile_n / Run::size;
    const int runs = min(Schedule::tile_m, p.m - place.m) * runs_per_row;
    RunningMaximum largest;
#pragma unroll(Algorithm::is_light &&Schedule::max_splits == 1 ? 4 : 1)
    for (int run = blockIdx.z * threads + thread; run < runs; run += gridDim.z * threads) {
        Run patch{p, terms, place, run / runs_per_row, run % runs_per_row * Run::size};
        if (!patch.inside(0)) continue;
        const bool is_partial = Schedule::max_splits > 1 && p.pass == Pass::write_partials;
        EACH (sum, Algorithm::sums) {
            const int column = sum * out_tile_n + patch.column;
            const float4 total = total_at(p, tile, patch.row, column);
            if (is_partial) *partial_at(p, blockIdx.y, patch.row, column) = total;
            memcpy(patch.sum[sum], &total, sizeof(total));
        }
        if (is_partial) continue;

        Run::Results results;
        if (Algorithm::has_maximum && p.maximum) Algorithm::fold_maximum(args, patch, largest.value);
        Algorithm::finish(args, patch, results);
        OutBits *out = out_at(p, place.batch, place.m + patch.row, place.n + patch.column);
        if (p.store != Store::by_element && patch.inside(Run::size - 1)) {
            *reinterpret_cast<Run::Results *>(out) = results;
        } else {
            EACH (i, Run::size)
                if (patch.inside(i)) out[i * p.out.inner_stride] = results.get<OutBits>(i);
        }
    }
    largest.publish(p);
}
