// A chain by wgmma. Each warpgroup takes 64 rows, and issues one step's scores with the step before's second product.
// That holds across tiles too, so the tensor cores wait for no prologue. Warpgroups take turns to issue.
#pragma once
#include "chain/producers.cuh"
#include "chain/sinks.cuh"
#include "chain/streamed_folds.cuh"
#include "instructions/wgmma.cuh"

template <class Shape, class Algorithm>
struct WgmmaChain {
    static constexpr int groups = Shape::rows / 64, threads = 32 * Shape::producer_warps + 128 * groups;
    static constexpr int turn_barrier = 1;
    using Producers = ChainProducers<Shape, Algorithm>;
    using Shared = ChainShared<Shape>;
    using Folds = StreamedFolds<Algorithm, Shape::keys>;
    using Scores = float[Shape::keys / 2];
    using Sums = float[Shape::value_size / 2];
    static_assert(sizeof(Shared) <= Shape::shared_bytes);

    template <class Type, bool is_transposed>
    struct Format {
        using Element = Type;
        static constexpr bool transposed = is_transposed;
    };

    static INLINE void run(const ChainParams &p, const Algorithm &algorithm) {
        Shared &shared = shared_memory_as<Shared>();
        const Producers producers{{p, algorithm}, shared};
        const int warp = warp_index();
        producers.init();
        let_next_kernel_start();
        typename Producers::Scheduler scheduler(producers.tiles, shared.share);
        __syncthreads();
        scheduler.template start<threads>();
        if (warp < Shape::producer_warps) {
            if constexpr (Shape::consumer_registers > 0) give_up_registers<Shape::producer_registers>();
            producers.run(scheduler, warp);
        } else {
            if constexpr (Shape::consumer_registers > 0) take_registers<Shape::consumer_registers>();
            wait_for_previous_kernel();
            consume(producers.tiles, shared, warp - Shape::producer_warps);
        }
    }

    static INLINE void consume(const RowTiles<Algorithm> &tiles, Shared &shared, int warp) {
        const int group = warp / 4;
        PipelineState work{Shared::work_stages}, queries{Shape::query_stages};
        PipelineState keys{Shape::key_stages}, values{Shape::value_stages};
        const auto release = [](auto &ring, PipelineState &state) {
            if (lane_index() == 0) ring.empty[state.index].arrive();
            state.advance();
        };
        const auto pass_turn = [&] {
            if (groups > 1) signal_threads(turn_barrier + (group + 1 == groups ? 0 : group + 1), 256);
        };
        if (group == groups - 1) pass_turn();

        Folds folds(tiles);
        Sums sums;
        // The first round's second product, and the last round's scores, are dropped.
        typename Folds::Weights weights = {};
        // Ballots are uniform, so these stay out of the threads' registers.
        u32 has_weights = 0, started_tile = 1, starts_tile = 1;
#pragma unroll 1
        for (;;) {
            u32 has_step = 1, ends_tile = 0;
            PipelineState next_work = work;
            KeptByQuad<typename Folds::RowTotals> finished;
            if (starts_tile) {
                finished.put(folds.totals());
                if (has_weights) next_work.advance();
                shared.work_ring.wait_full(next_work);
                has_step = __ballot_sync(~0u, shared.work[next_work.index].tile.rows > 0);
                if (has_step) {
                    folds.start(shared.work[next_work.index].tile, warp * 16);
                    shared.query_ring.wait_full(queries);
                }
            }
            if (has_step) {
                shared.key_ring.wait_full(keys);
                const KeyStep step = shared.steps[keys.index];
                ends_tile = __ballot_sync(~0u, step.is_last);
                folds.begin_step(step);
            }
            if (groups > 1) sync_threads(turn_barrier + group, 256);
            Scores scores;
            wgmma_begin();
            multiply_scores(scores, shared.queries[queries.index] + group * 64 * 128, shared.keys[keys.index]);
            wgmma_commit();
            if (has_weights) shared.value_ring.wait_full(values);
            wgmma_begin();
            multiply_values(sums, weights, shared.values[values.index], !started_tile);
            wgmma_commit();
            pass_turn();

            wgmma_wait<1>();
            pin<Shape::keys / 2>(scores);
            if (has_step) {
                release(shared.key_ring, keys);
                if (ends_tile) release(shared.query_ring, queries);
                folds.weigh(scores);
            }
            wgmma_wait<0>();
            pin<Shape::value_size / 2>(sums);
            if (has_weights) release(shared.value_ring, values);
            Folds::narrow(weights, scores);
            if (!starts_tile) {
                folds.correct(sums);
            } else if (has_weights) {
                finish_tile(tiles, shared.work[work.index], warp * 16, finished.get(), sums);
                __syncwarp();
                release(shared.work_ring, work);
            }
            if (!has_step) return;
            has_weights = has_step;
            started_tile = starts_tile;
            starts_tile = ends_tile;
        }
    }

    static INLINE void multiply_scores(Scores &scores, const u8 *queries, const u8 *keys) {
        using Operand = Format<typename Algorithm::Key, false>;
        const WgmmaTile<false> rows(queries), columns(keys);
        EACH (block, Shape::size / 64)
            Wgmma<Shape::keys>::template from_shared<Operand, Operand>(
                scores, rows.after(block * Shape::rows * 8).descriptor,
                columns.after(block * Shape::keys * 8).descriptor, block > 0);
    }

    static INLINE void multiply_values(Sums &sums, const typename Folds::Weights &weights, const u8 *values,
                                       bool keep) {
        WgmmaTile<true> columns(values);
        columns.descriptor += i64(Shape::keys - 64) * 8 << 16; // Its blocks of 64 columns have this many rows, not 64.
        EACH (slice, Shape::keys / 16)
            EACH (term, Algorithm::terms)
                Wgmma<Shape::value_size>::template from_registers<Format<typename Algorithm::Value, true>>(
                    sums, weights[term][slice], columns.after(slice * columns.slice_step).descriptor,
                    keep || slice + term > 0);
    }
};
