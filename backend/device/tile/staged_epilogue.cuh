// The epilogue of kernels that work on one tile. The accumulator passes through shared memory, where it is turned to
// lie along n, and where the splits of k are added, always in the same order.
#pragma once
#include "instructions/elements.cuh"
#include "rows/folds.cuh"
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

    /// Each value becomes the fold of the aligned `columns` that it lies in. Other rows' lanes may be elsewhere.
    template <class Fold, int columns>
    static INLINE void fold_along_n(typename Fold::Value (&values)[size]) {
        constexpr int lanes = columns / size;
        const u32 members = ~0u >> (32 - lanes) << (lane_index() & -lanes);
        auto total = Fold::of(Fold::of(values[0], values[1]), Fold::of(values[2], values[3]));
        EACH (bit, 5)
            if (1 << bit < lanes) total = Fold::of(total, __shfl_xor_sync(members, total, 1 << bit));
        EACH (i, size) values[i] = total;
    }
    template <int columns>
    static INLINE bool starts_run(int i, int first_n) {
        return i == 0 && first_n % columns == 0;
    }
    static constexpr int first_in_block(int, int) { return 0; }
};

/// The total of `load(0)` to `load(count - 1)`. These are slow, so several are in flight.
template <class Sum, int in_flight, class Load>
INLINE float4 add_up(int count, Load load) {
    float4 total = {};
#pragma unroll 1
    for (int done = 0; done < count; done += in_flight) {
        float4 parts[in_flight] = {};
        EACH (i, in_flight)
            if (done + i < count) parts[i] = load(done + i);
        EACH (i, in_flight)
            total = {add_sums<Sum>(total.x, parts[i].x), add_sums<Sum>(total.y, parts[i].y),
                     add_sums<Sum>(total.z, parts[i].z), add_sums<Sum>(total.w, parts[i].w)};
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
            return add_up<Sum, 4>(cluster.splits(),
                                  [&](int other) { return *in_block(local, cluster.peer_in(other)); });
        });
    }

    /// The second launch of a split across clusters.
    template <int threads>
    INLINE void finish_partials(int thread) const {
        finish_runs<threads, 1>(thread, [&](int row, int column) {
            return add_up<Sum, 8>(split.global_splits, [&](int other) { return *partial_at(other, row, column); });
        });
    }

private:
    using Sum = typename Epilogue::Sum;
    using Run = Subtile<RunOfFour, Output, AnyBroadcasts, Epilogue::sums>;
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
        const int runs = min(tile_m, out.end_m(coord) - coord.m) * runs_per_row;
        RunningMaximum<Epilogue> largest;
#pragma unroll(unrolled)
        for (int index = blockIdx.z * threads + thread; index < runs; index += gridDim.z * threads) {
            Run run{out, broadcasts, coord, index / runs_per_row, index % runs_per_row * Run::size};
            if (Epilogue::fold_columns == 0 && !run.inside(0)) continue;
            EACH (product, Epilogue::products) {
                const int column = product * tile_n + run.first_n;
                const float4 total = total_at(run.first_m, column);
                if (is_partial) *partial_at(blockIdx.y, run.first_m, column) = total;
                memcpy(run.accumulator[product], &total, sizeof(total));
            }
            if (is_partial) continue;
            // Neighbours mostly lie together, and a total may have to be fetched from every split.
            int held = run.first_n;
            float4 total;
            memcpy(&total, run.accumulator[0], sizeof(total));
            EACH (neighbour, Epilogue::sums - Epilogue::products)
                EACH (i, Run::size) {
                    const int sum = Epilogue::products + neighbour;
                    const int column = Epilogue::product_of(sum) * tile_n + Epilogue::column_of(sum, run.first_n + i);
                    if ((column & ~3) != held) {
                        held = column & ~3;
                        total = total_at(run.first_m, held);
                    }
                    const float2 pair = column & 2 ? float2{total.z, total.w} : float2{total.x, total.y};
                    run.accumulator[sum][i] = column & 1 ? pair.y : pair.x;
                }
            if (largest.is_wanted(out.p)) epilogue.fold_maximum(run, largest.value);
            store(run);
        }
        largest.publish(out.p);
    }

    INLINE void store(const Run &run) const {
        using Element = typename Output::Element;
        typename Run::Results results;
        epilogue.finish(run, results);
        if constexpr (!Epilogue::has_output) return;
        const int m = coord.m + run.first_m, n = coord.n + run.first_n;
        Element *to = out.at(coord.batch, m, n);
        if (out.p.store != Store::by_element && run.inside(Run::size - 1)) {
            *reinterpret_cast<typename Run::Results *>(to) = results;
        } else {
            EACH (i, Run::size)
                if (run.inside(i)) *out.near(to, coord.batch, m, n, 0, i) = results.template get<Element>(i);
        }
    }
};
