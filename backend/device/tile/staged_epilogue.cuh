// The epilogue of kernels that work on one tile. The accumulator passes through shared memory, where it is turned to
// lie along n, and where the splits of k are added, always in the same order.
#pragma once
#include "tile/cluster.cuh"
#include "tile/fragment.cuh"
#include "tile/subtile.cuh"

using sylvite::abi::Pass;
using sylvite::abi::SplitParams;

/// `n` counts the columns of every product.
template <int m, int n, bool rows_lie_along_n>
struct AccumulatorTile {
    // The padding keeps a warp's fragment stores on distinct banks.
    static constexpr int pitch = n + (rows_lie_along_n ? 4 : 8);
    alignas(16) float values[m][pitch];

    INLINE float4 &run_at(int row, int column) { return *reinterpret_cast<float4 *>(&values[row][column]); }

    template <int size>
    INLINE void put(const float (&fragment)[size], int first_row, int first_column) {
        using Layout = Fragment<2 * size>;
        EACH (pair, size / 2) {
            const int row = first_row + Layout::lane_row() + Layout::row(2 * pair);
            const int column = first_column + Layout::lane_column() + Layout::column(2 * pair);
            if constexpr (rows_lie_along_n) {
                EACH (i, 2) values[column + i][row] = fragment[2 * pair + i];
            } else {
                *reinterpret_cast<float2 *>(&values[row][column]) = {fragment[2 * pair], fragment[2 * pair + 1]};
            }
        }
    }
};

struct RunOfFour {
    static constexpr int size = 4, run_m = 1, run_n = 4;
    template <class T>
    static constexpr int loaded_run = run_n;
    static constexpr int m(int) { return 0; }
    static constexpr int n(int i) { return i; }
};

/// The total of `load(0)` to `load(count - 1)`. These are slow, so several are in flight.
template <int in_flight, class Load>
INLINE float4 add_up(int count, Load load) {
    float4 total = {};
#pragma unroll 1
    for (int done = 0; done < count; done += in_flight) {
        float4 parts[in_flight] = {};
        EACH (i, in_flight)
            if (done + i < count) parts[i] = load(done + i);
        EACH (i, in_flight)
            total = {total.x + parts[i].x, total.y + parts[i].y, total.z + parts[i].z, total.w + parts[i].w};
    }
    return total;
}

/// The grid's z shares out a tile's outputs, and its y counts the splits that meet in global memory.
template <class Output, class Epilogue, class AnyBroadcasts, bool splits_k>
struct StagedEpilogue {
    const Output out;
    const SplitParams &split;
    const Epilogue &epilogue;
    const AnyBroadcasts &broadcasts;
    const TileCoord &coord;

    template <int threads, class Tile, class Cluster>
    INLINE void finish_tile(Tile &tile, Cluster cluster, int thread) const {
        finish_runs<threads, Epilogue::is_light && !splits_k ? 4 : 1>(thread, [&](int row, int column) {
            float4 *local = &tile.run_at(row, column);
            if (!cluster.splits_k()) return *local;
            return add_up<4>(cluster.splits(), [&](int other) { return *in_block(local, cluster.peer_in(other)); });
        });
    }

    /// The second launch of a split across clusters.
    template <int threads>
    INLINE void finish_partials(int thread) const {
        finish_runs<threads, 1>(thread, [&](int row, int column) {
            return add_up<8>(split.global_splits, [&](int other) { return *partial_at(other, row, column); });
        });
    }

private:
    using Run = Subtile<RunOfFour, Output, AnyBroadcasts, Epilogue::products>;
    static constexpr int tile_m = Output::M::size, tile_n = Output::N::size, runs_per_row = tile_n / Run::size;

    INLINE float4 *partial_at(int which, int row, int column) const {
        const i64 tile = i64(blockIdx.x) * split.global_splits + which;
        return reinterpret_cast<float4 *>(split.partials) +
               ((tile * tile_m + row) * (tile_n * Epilogue::products) + column) / 4;
    }

    /// `total_at(row, column)` gives four neighbours of the accumulator.
    template <int threads, int unrolled, class TotalAt>
    INLINE void finish_runs(int thread, TotalAt total_at) const {
        const bool is_partial = splits_k && split.pass == Pass::write_partials;
        const int runs = min(tile_m, out.p.m - coord.m) * runs_per_row;
        RunningMaximum<Epilogue> largest;
#pragma unroll(unrolled)
        for (int index = blockIdx.z * threads + thread; index < runs; index += gridDim.z * threads) {
            Run run{out, broadcasts, coord, index / runs_per_row, index % runs_per_row * Run::size};
            if (!run.inside(0)) continue;
            EACH (product, Epilogue::products) {
                const int column = product * tile_n + run.first_n;
                const float4 total = total_at(run.first_m, column);
                if (is_partial) *partial_at(blockIdx.y, run.first_m, column) = total;
                memcpy(run.accumulator[product], &total, sizeof(total));
            }
            if (is_partial) continue;
            if (largest.is_wanted(out.p)) epilogue.fold_maximum(run, largest.value);
            store(run);
        }
        largest.publish(out.p);
    }

    INLINE void store(const Run &run) const {
        using Element = typename Output::Element;
        typename Run::Results results;
        epilogue.finish(run, results);
        Element *to = out.at(coord.batch, coord.m + run.first_m, coord.n + run.first_n);
        if (out.p.store != Store::by_element && run.inside(Run::size - 1)) {
            *reinterpret_cast<typename Run::Results *>(to) = results;
        } else {
            EACH (i, Run::size)
                if (run.inside(i)) to[i * out.p.matrix.inner_stride] = results.template get<Element>(i);
        }
    }
};
