// A chain by mma.sync. Every warp loads, and takes 16 rows.
#pragma once
#include "chain/gather.cuh"
#include "chain/sinks.cuh"
#include "chain/streamed_folds.cuh"

template <class Shape, class Algorithm>
struct MmaChain {
    static constexpr int warps = Shape::rows / 16, stages = Shape::key_stages;
    using Folds = StreamedFolds<Algorithm, Shape::keys>;
    using Scores = float[Shape::keys / 2];
    using Sums = float[Shape::value_size / 2];

    struct Shared {
        u8 queries[Shape::rows * Shape::size * 2];
        u8 keys[stages][Shape::keys * Shape::size * 2];
        u8 values[stages][Shape::keys * Shape::value_size * 2];
        Share share;
    };
    static_assert(sizeof(Shared) <= Shape::shared_bytes);

    static INLINE void run(const ChainParams &p, const Algorithm &algorithm) {
        Shared &shared = shared_memory_as<Shared>();
        const RowTiles<Algorithm> tiles{p, algorithm};
        let_next_kernel_start();
        wait_for_previous_kernel();
        ChainScheduler<Algorithm, Shape::keys> scheduler(tiles, shared.share);
        scheduler.template start<warps * 32>();
        for (Work work; scheduler.next(work, true);) {
            if constexpr (Shape::takes_any_size) {
                int first_column = 0;
                do take_in_pieces(tiles, shared, work, warp_index(), first_column);
                while ((first_column += Shape::value_size) < p.value_size);
            } else {
                take(tiles, shared, work, warp_index());
            }
            __syncthreads();
        }
    }

    static INLINE void take(const RowTiles<Algorithm> &tiles, Shared &shared, const Work &work, int warp) {
        const auto gatherer = ChainGatherer<Algorithm, Shape, warps>(tiles, warp).start(work);
        KeySteps<Algorithm, Shape::keys> steps(work.keys);
        Folds folds(tiles);
        Sums sums = {};
        gatherer.load_queries(shared.queries, work.tile);
        folds.start(work.tile, warp * 16);
        // Each round loads one step, and multiplies the one before.
        KeyStep step = {};
#pragma unroll 1
        for (int round = 0;; round++) {
            const KeyStep current = step;
            if (steps.has_step()) {
                step = steps.next();
                const auto places = gatherer.locate(step.key, gatherer.look_up(step.key));
                gatherer.load_keys(shared.keys[round % 2], step.key, places);
                gatherer.load_values(shared.values[round % 2], step.key, places);
            }
            commit_copies();
            if (round > 0 && warp * 16 < work.tile.rows) {
                Scores scores = {};
                multiply_scores(scores, shared.queries, warp, shared.keys[1 - round % 2]);
                add_step(folds, current, scores, sums, shared.values[1 - round % 2]);
            }
            if (current.is_last) break;
            wait_for_copies<0>();
            __syncthreads();
        }
        finish_tile(tiles, work, warp * 16, folds.totals(), sums);
    }

    /// For sizes that pass the tile's. Each piece of the columns works out the scores again, from pieces of the first
    /// sum.
    static INLINE void take_in_pieces(const RowTiles<Algorithm> &tiles, Shared &shared, const Work &work, int warp,
                                      int first_column) {
        Folds folds(tiles);
        Sums sums = {};
        folds.start(work.tile, warp * 16);
        for (KeySteps<Algorithm, Shape::keys> steps(work.keys); steps.has_step();) {
            const KeyStep step = steps.next();
            Scores scores = {};
            int first = 0;
            do {
                __syncthreads();
                const auto gatherer =
                    ChainGatherer<Algorithm, Shape, warps>(tiles, warp, first, first_column).start(work);
                const auto places = gatherer.locate(step.key, gatherer.look_up(step.key));
                gatherer.load_queries(shared.queries, work.tile);
                gatherer.load_keys(shared.keys[0], step.key, places);
                if (first == 0) gatherer.load_values(shared.values[0], step.key, places);
                commit_copies();
                wait_for_copies<0>();
                __syncthreads();
                multiply_scores(scores, shared.queries, warp, shared.keys[0]);
            } while ((first += Shape::size) < tiles.p.size);
            add_step(folds, step, scores, sums, shared.values[0]);
        }
        finish_tile(tiles, work, warp * 16, folds.totals(), sums, first_column);
    }

    static INLINE void add_step(Folds &folds, KeyStep step, Scores &scores, Sums &sums, const u8 *values) {
        typename Folds::Weights weights;
        folds.weigh(step.key, folds.cut_lanes(step), false, scores, weights, sums);
        multiply_values(sums, weights, values);
    }

    /// The `slice`th 16 columns of a tile's row, or their second half.
    template <int rows>
    static INLINE const u8 *row_of(const u8 *tile, int row, int slice, int half) {
        return tile + slice / 4 * rows * 128 + swizzled<128>(row, slice % 4 * 32 + half * 16);
    }

    static INLINE void multiply_scores(Scores &scores, const u8 *queries, int warp, const u8 *keys) {
        using Element = typename Algorithm::Key;
        const int lane = lane_index();
        EACH (slice, Shape::size / 16) {
            u32 rows[4], columns[4];
            load_matrices<false>(rows, row_of<Shape::rows>(queries, warp * 16 + lane % 16, slice, lane / 16));
            EACH (run, Shape::keys / 16) {
                load_matrices<false>(
                    columns, row_of<Shape::keys>(keys + run * 2048, lane % 8 + lane / 16 * 8, slice, lane / 8 % 2));
                EACH (half, 2)
                    mma<Element, Element, false>(scores + 8 * run + 4 * half, rows, columns[2 * half],
                                                 columns[2 * half + 1]);
            }
        }
    }

    static INLINE void multiply_values(Sums &sums, const typename Folds::Weights &weights, const u8 *values) {
        using Element = typename Algorithm::Value;
        const int lane = lane_index();
        EACH (run, Shape::keys / 16)
            EACH (slice, Shape::value_size / 16) {
                u32 columns[4];
                load_matrices<true>(columns, row_of<Shape::keys>(values + run * 2048, lane % 16, slice, lane / 16));
                EACH (term, Algorithm::terms)
                    EACH (half, 2)
                        mma<Element, Element, false>(sums + 8 * slice + 4 * half, weights[term][run], columns[2 * half],
                                                     columns[2 * half + 1]);
            }
    }
};
