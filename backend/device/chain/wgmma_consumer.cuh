// A warpgroup's 64 rows of a chain. In each round it issues one step's second product and the next step's scores, and
// then weighs those while the other warpgroups have their turns.
#pragma once
#include "chain/producers.cuh"
#include "chain/sinks.cuh"
#include "chain/streamed_folds.cuh"
#include "instructions/wgmma.cuh"

template <class Shape, class Algorithm>
class WgmmaConsumer {
public:
    using Shared = ChainShared<Shape>;

    /// `warp` counts only the consumers.
    INLINE WgmmaConsumer(const RowTiles<Algorithm> &tiles, Shared &shared, int warp)
        : tiles(tiles), shared(shared), warp(warp), group(warp / 4),
          first_queries(shared.queries[0] + group * 64 * 128), first_keys(shared.keys[0]),
          first_values(shared.values[0]) {
        first_values.descriptor += i64(Shape::keys - 64) * 8 << 16; // Its blocks of 64 columns have this many rows.
    }

    INLINE void run() {
        if (group == groups - 1) pass_turn();
#pragma unroll 1
        for (PipelineState work{Shared::work_stages};; release(shared.work_ring, work)) {
            shared.work_ring.wait_full(work);
            if (__all_sync(~0u, shared.work[work.index].tile.rows == 0)) return;
            take(shared.work[work.index]);
            __syncwarp();
        }
    }

private:
    static constexpr int groups = Shape::rows / 64, turn_barrier = 1, wary_after_rise = 4;
    using Folds = StreamedFolds<Algorithm, Shape::keys>;

    struct Fragments {
        float scores[Shape::keys / 2], sums[Shape::value_size / 2];
        typename Folds::Weights weights;
    };

    template <class Type, bool is_transposed>
    struct Format {
        using Element = Type;
        static constexpr bool transposed = is_transposed;
    };

    INLINE void take(const Work &work) {
        Folds folds(tiles);
        folds.start(work.tile, warp * 16);
        const bool is_idle = __all_sync(~0u, work.tile.rows <= warp * 16);
        Fragments fragments;
        shared.query_ring.wait_full(queries);
        KeyStep step = round<false, true>(fragments, false);
        // Ballots are uniform, so these stay out of the threads' registers.
        u32 is_first = 1, is_settled = 0;
#pragma unroll 1
        for (;;) {
            const u32 is_last = __ballot_sync(~0u, step.is_last), is_partial = folds.cut_lanes(step);
            if (is_last) release(shared.query_ring, queries);
            auto &[scores, sums, weights] = fragments;
            const bool bets = is_settled && !is_partial && wary_steps == 0;
            if (!(bets && folds.try_weighing(step.key, scores, weights)) && !is_idle) {
                pin<Shape::keys / 2>(scores); // Otherwise the attempt's values would be kept for this.
                const bool is_calm = folds.weigh(step.key, is_partial, is_first, scores, weights, sums);
                wary_steps = is_settled && !is_partial && !is_calm ? wary_after_rise : max(wary_steps - 1, 0);
                is_settled = is_calm;
            }
            if (is_last) break;
            step = round<true, true>(fragments, !is_first);
            is_first = 0;
        }
        round<true, false>(fragments, !is_first);
        finish_tile(tiles, work, warp * 16, folds.totals(), fragments.sums);
    }

    template <class AnyRing>
    static INLINE void release(AnyRing &ring, PipelineState &state) {
        // With a branch here, the compiler would no longer know that the warp keeps together.
        asm volatile(
            "{.reg .pred first; setp.eq.u32 first, %0, 0; @first mbarrier.arrive.shared::cta.b64 _, [%1];}" ::"r"(
                lane_index()),
            "r"(shared_address(&ring.empty[state.index]))
            : "memory");
        state.advance();
    }

    INLINE void pass_turn() const {
        if (groups > 1) signal_threads(turn_barrier + (group + 1 == groups ? 0 : group + 1), 256);
    }

    /// Gives the step whose scores it found.
    template <bool has_weights, bool has_keys>
    INLINE KeyStep round(Fragments &fragments, bool keeps_sums) {
        KeyStep step = {};
        if constexpr (has_weights) shared.value_ring.wait_full(values);
        if (groups > 1) sync_threads(turn_barrier + group, 256);
        if constexpr (has_weights) multiply_values(fragments, keeps_sums);
        if constexpr (has_keys) {
            shared.key_ring.wait_full(keys);
            multiply_scores(fragments.scores);
            step = shared.steps[keys.index];
        }
        pass_turn();
        if constexpr (has_weights) {
            wgmma_wait<has_keys>();
            release(shared.value_ring, values);
        }
        if constexpr (has_keys) {
            wgmma_wait<0>();
            release(shared.key_ring, keys);
            pin<Shape::keys / 2>(fragments.scores);
        }
        if constexpr (has_weights) pin<Shape::value_size / 2>(fragments.sums);
        return step;
    }

    INLINE void multiply_scores(float *scores) {
        using Operand = Format<typename Algorithm::Key, false>;
        const auto rows = first_queries.after(queries.index * sizeof(shared.queries[0]) / 16);
        const auto columns = first_keys.after(keys.index * sizeof(shared.keys[0]) / 16);
        wgmma_begin();
        EACH (block, Shape::size / 64)
            Wgmma<Shape::keys>::template from_shared<Operand, Operand>(
                scores, rows.after(block * Shape::rows * 8).descriptor,
                columns.after(block * Shape::keys * 8).descriptor, block > 0);
        wgmma_commit();
    }

    INLINE void multiply_values(Fragments &fragments, bool keep) {
        const auto columns = first_values.after(values.index * sizeof(shared.values[0]) / 16);
        wgmma_begin();
        EACH (slice, Shape::keys / 16)
            EACH (term, Algorithm::terms)
                Wgmma<Shape::value_size>::template from_registers<Format<typename Algorithm::Value, true>>(
                    fragments.sums, fragments.weights[term][slice],
                    columns.after(slice * columns.slice_step).descriptor, keep || slice + term > 0);
        wgmma_commit();
    }

    const RowTiles<Algorithm> tiles;
    Shared &shared;
    const int warp, group;
    const WgmmaTile<false> first_queries, first_keys;
    WgmmaTile<true> first_values;
    int wary_steps = 0; // Until this warp bets again. A lost bet holds up the whole block.
    PipelineState queries{Shape::query_stages}, keys{Shape::key_stages}, values{Shape::value_stages};
};
