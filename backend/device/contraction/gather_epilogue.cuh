// The epilogue of kernels that work on one tile. Sums pass through shared memory, where they are turned to lie
// along n, and where the splits of k are added, always in the same order.
#pragma once
#include "contraction/terms.cuh"

struct SumTile {
    // The padding keeps a warp's fragment stores on distinct banks.
    static constexpr int pitch = Schedule::tile_n + (Schedule::swap_operands ? 4 : 8);
    alignas(16) float sums[Schedule::tile_m][pitch];

    INLINE float4 &run_at(int row, int column) { return *reinterpret_cast<float4 *>(&sums[row][column]); }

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
    template <class T>
    static constexpr int loaded_run = run;
    static constexpr int row(int) { return 0; }
    static constexpr int column(int i) { return i; }
};

INLINE void add_to(float4 &total, float4 more) {
    total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
}

using Run = Patch<RunOfFour>;
constexpr int runs_per_row = out_tile_n / Run::size;

INLINE int runs_in(const ContractionParams &p, const Place &place) {
    return min(Schedule::tile_m, p.m - place.m) * runs_per_row;
}

INLINE float4 *partial_at(const ContractionParams &p, int split, int row, int column) {
    const i64 tile = i64(blockIdx.x) * p.global_splits + split;
    return reinterpret_cast<float4 *>(p.partials) + ((tile * Schedule::tile_m + row) * Schedule::tile_n + column) / 4;
}

/// The total of `load(0)` to `load(count - 1)`. These are slow, so several are in flight.
template <int in_flight, class Load>
INLINE float4 add_up(int count, Load load) {
    float4 total = {};
#pragma unroll 1
    for (int done = 0; done < count; done += in_flight) {
        float4 parts[in_flight] = {};
        EACH (i, in_flight)
            if (done + i < count) parts[i] = load(done + i);
        EACH (i, in_flight) add_to(total, parts[i]);
    }
    return total;
}

INLINE void finish_run(const ContractionParams &p, const Arguments &args, const Run &patch, RunningMaximum &largest) {
    Run::Results results;
    if (Algorithm::has_maximum && p.maximum) Algorithm::fold_maximum(args, patch, largest.value);
    Algorithm::finish(args, patch, results);
    OutBits *out = out_at(p, patch.place.batch, patch.place.m + patch.row, patch.place.n + patch.column);
    if (p.store != Store::by_element && patch.inside(Run::size - 1)) {
        *reinterpret_cast<Run::Results *>(out) = results;
    } else {
        EACH (i, Run::size)
            if (patch.inside(i)) out[i * p.out.inner_stride] = results.get<OutBits>(i);
    }
}

/// Finishes this block's share of a tile, which the grid's z splits. `total_at(row, column)` gives four sums.
template <int threads, int unrolled, class TotalAt>
INLINE void finish_runs(const ContractionParams &p, const Arguments &args, const Place &place, const Terms &terms,
                        int thread, TotalAt total_at) {
    const bool is_partial = Schedule::max_splits > 1 && p.pass == Pass::write_partials;
    RunningMaximum largest;
#pragma unroll(unrolled)
    for (int run = blockIdx.z * threads + thread; run < runs_in(p, place); run += gridDim.z * threads) {
        Run patch{p, terms, place, run / runs_per_row, run % runs_per_row * Run::size};
        if (!patch.inside(0)) continue;
        EACH (sum, Algorithm::sums) {
            const int column = sum * out_tile_n + patch.column;
            const float4 total = total_at(patch.row, column);
            if (is_partial) *partial_at(p, blockIdx.y, patch.row, column) = total;
            memcpy(patch.sum[sum], &total, sizeof(total));
        }
        if (!is_partial) finish_run(p, args, patch, largest);
    }
    largest.publish(p);
}

template <int threads>
INLINE void finish_tile(const ContractionParams &p, const Arguments &args, const Place &place, SumTile &tile,
                        const Terms &terms, int thread) {
    constexpr int unrolled = Algorithm::is_light && Schedule::max_splits == 1 ? 4 : 1;
    finish_runs<threads, unrolled>(p, args, place, terms, thread, [&](int row, int column) {
        float4 *local = &tile.run_at(row, column);
        if (!splits_in_cluster(p)) return *local;
        return add_up<4>(p.cluster_splits, [&](int split) {
            return *in_block(local, split * cluster_blocks + blockIdx.x % cluster_blocks);
        });
    });
}

INLINE bool adds_partials(const ContractionParams &p) {
    return !Schedule::persistent && Schedule::max_splits > 1 && p.pass == Pass::add_partials;
}

/// The second launch of a split across clusters. Its blocks are small, so that they wait beside the first launch's.
INLINE void finish_partials(const ContractionParams &p, const Arguments &args) {
    constexpr int threads = sylvite::abi::partial_pass_threads;
    Terms &terms = *reinterpret_cast<Terms *>(dynamic_shared);
    const Place place = place_of(p, first_tile());
    let_next_kernel_start();
    wait_for_previous_kernel();
    terms.compute<threads>(p, args, place, threadIdx.x);
    __syncthreads();
    finish_runs<threads, 1>(p, args, place, terms, threadIdx.x, [&](int row, int column) {
        return add_up<8>(p.global_splits, [&](int split) { return *partial_at(p, split, row, column); });
    });
}
