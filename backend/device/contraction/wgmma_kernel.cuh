// Hopper's contraction: one warpgroup of producers, and one or two of consumers that issue wgmma.
//
// Cooperating consumers split each tile's rows. Ping-pong consumers take alternate tiles, so that one's epilogue
// runs under the other's main loop.
#pragma once
#include "contraction/fragment_epilogue.cuh"
#include "contraction/gather_epilogue.cuh"
#include "contraction/producers.cuh"
#include "instructions/wgmma.cuh"

constexpr int groups_per_tile = Schedule::ping_pong ? 1 : Schedule::consumers;
constexpr int row_blocks = Rows::size / 64 / groups_per_tile;
constexpr int block_sums = Columns::size / 2;
constexpr int consumer_threads = Schedule::consumers * 128;
constexpr bool widens_rows = Rows::Forms::element_bytes < Columns::Forms::element_bytes;
constexpr int slices = 4;

struct Shared {
    union {
        Stage stages[Schedule::stages];
        Either<Schedule::persistent, char, SumTile> sum_tile;
    };
    Either<Schedule::persistent, Chunk[Schedule::consumers * 4][Schedule::chunks_per_warp], char> chunks;
    Handover handover;
};
static_assert(sizeof(Shared) <= Schedule::shared_bytes);

/// Barrier 0 is the whole block's.
constexpr int turn_barrier = 1, consumers_barrier = 3;

/// A thread's scales for one step. Where a run of columns has one scale, it is multiplied into those of the rows.
struct ThreadScales {
    static constexpr bool per_column = Columns::scale_span == 1;
    static constexpr int span = Columns::scale_span > 1 ? Columns::scale_span : Columns::size;
    float of[row_blocks][2][Columns::size / span];

    INLINE void load(const StageScales &scales, int first_row) {
        EACH (block, row_blocks)
            EACH (half, 2)
                EACH (run, Columns::size / span)
                    of[block][half][run] = scales.of_row(first_row + block * 64 + lane_index() / 4 + half * 8) *
                                           (per_column ? 1 : scales.of_column_pair(run * span / 8).x);
    }
};

class Consumer {
public:
    using Sums = float[row_blocks][block_sums];

    INLINE Consumer(const ContractionParams &p, Shared &shared, int warp)
        : p(p), shared(shared), group(warp / 4), first_block(Schedule::ping_pong ? 0 : group * row_blocks),
          first_row(first_block * 64 + warp % 4 * 16), steps(Steps(p).count) {}

    /// Sums one tile, calling `on_last_issue` once the tensor cores have been given all of it.
    template <class Callback>
    INLINE void accumulate(Sums &sums, Callback on_last_issue) {
        constexpr bool in_flight = !Schedule::promotes && !widens_rows;
        // The first instruction overwrites the sums, so clearing them is left out where nothing would hide it.
        if (!in_flight || Schedule::ping_pong || !Schedule::persistent || steps <= 0) {
            EACH (block, row_blocks) {
                EACH (i, block_sums) sums[block][i] = 0;
                pin(sums[block]);
            }
        }
        if (steps <= 0) return on_last_issue();
        with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
            if constexpr (in_flight) {
                accumulate_in_flight<RowForm, ColumnForm>(sums, on_last_issue);
            } else {
                accumulate_by_blocks<RowForm, ColumnForm>(sums);
                on_last_issue();
            }
        });
    }

    INLINE void skip_tile() { turn.advance(steps); }

    const ContractionParams &p;
    Shared &shared;
    const int group, first_block, first_row, steps;

private:
    /// One step's instructions are always running while the next step's are issued.
    template <class RowForm, class ColumnForm, class Callback>
    INLINE void accumulate_in_flight(Sums &sums, Callback on_last_issue) {
        int previous = 0;
#pragma unroll 1
        for (int step = 0; step < steps; step++, previous = turn.slot, turn.advance()) {
            const WgmmaTile<RowForm::transposed> rows(shared.stages[turn.slot].rows + first_block * 8192);
            const WgmmaTile<ColumnForm::transposed> columns(shared.stages[turn.slot].columns);
            shared.handover.stage_ring.wait_full(turn);
            wgmma_begin();
            EACH (slice, slices)
                EACH (block, row_blocks)
                    wgmma<RowForm, ColumnForm>(sums[block], rows.at(block, slice), columns.at(0, slice),
                                               slice > 0 || step > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0) release(previous);
        }
        on_last_issue();
        wgmma_wait<0>();
        EACH (block, row_blocks) pin(sums[block]);
        release(previous);
    }

    /// Each block of rows is waited for, while the other warpgroup keeps the tensor cores busy.
    template <class RowForm, class ColumnForm>
    INLINE void accumulate_by_blocks(Sums &sums) {
        // What limits this loop is the time from one block's end to the next one's issue, so each step's wait and
        // scales are dealt with while the step before it runs.
        ThreadScales next_scales;
        const auto prepare = [&](StageTurn step) {
            shared.handover.stage_ring.wait_full(step);
            next_scales.load(shared.handover.scales[has_scales ? step.slot : 0], first_row);
        };
        prepare(turn);
#pragma unroll 1
        for (int left = steps - 1; left >= 0; left--) {
            const ThreadScales scales = next_scales;
            StageTurn next = turn;
            next.advance();
            EACH (block, row_blocks) {
                const bool is_last = block == row_blocks - 1;
                float partial[block_sums];
                float (&target)[block_sums] = Schedule::promotes ? partial : sums[block];
                issue_block<RowForm, ColumnForm>(target, block, !Schedule::promotes);
                if (is_last && left > 0) prepare(next);
                wgmma_wait<0>();
                pin(target);
                if (is_last && !ThreadScales::per_column) release(turn.slot);
                if constexpr (Schedule::promotes) promote(sums[block], partial, scales.of[block]);
                if (is_last && ThreadScales::per_column) release(turn.slot);
            }
            turn = next;
        }
    }

    template <class RowForm, class ColumnForm>
    INLINE void issue_block(float (&sums)[block_sums], int block, bool keep) {
        const Stage &stage = shared.stages[turn.slot];
        const WgmmaTile<ColumnForm::transposed> columns(stage.columns);
        if constexpr (widens_rows) {
            u32 fragments[slices][4];
            EACH (slice, slices)
                load_widened<typename ColumnForm::Element, typename RowForm::Element, Rows::row_bytes>(
                    fragments[slice], stage.rows, first_row + block * 64, slice * 16);
            wgmma_begin();
            EACH (slice, slices)
                wgmma_from_registers<ColumnForm>(sums, fragments[slice], columns.at(0, slice), keep || slice > 0);
        } else {
            const WgmmaTile<RowForm::transposed> rows(stage.rows + first_block * 8192);
            wgmma_begin();
            EACH (slice, slices)
                wgmma<RowForm, ColumnForm>(sums, rows.at(block, slice), columns.at(0, slice), keep || slice > 0);
        }
        wgmma_commit();
    }

    /// Adds one step's products, times their scales, to FP32 sums.
    template <class BlockScales>
    INLINE void promote(float (&sums)[block_sums], const float (&partial)[block_sums], const BlockScales &scales) {
        EACH (i, block_sums) {
            float product = partial[i];
            if constexpr (ThreadScales::per_column) {
                const float2 pair = shared.handover.scales[turn.slot].of_column_pair(i / 4);
                product *= i % 2 ? pair.y : pair.x;
            }
            sums[i] = fmaf(product, has_scales ? scales[i / 2 % 2][i / 4 * 8 / ThreadScales::span] : 1.0f, sums[i]);
        }
        pin(sums);
    }

    /// Tells every block that fills this slot that this warp has read it.
    INLINE void release(int slot) {
        if (has_scales || widens_rows) __syncwarp();
        Barrier &empty = shared.handover.stage_ring.empty[slot];
        if constexpr (cluster_blocks == 1) {
            if (lane_index() == 0) empty.arrive();
        } else {
            if (lane_index() < cluster_blocks) empty.arrive_in(first_sharer() + lane_index());
        }
    }

    StageTurn turn;
};

/// Registers can't be indexed, so a rolled loop picks its patch by a search over constants.
template <int first, int end>
INLINE void pick_patch(float (&to)[Algorithm::sums][FragmentLayout::size], const Consumer::Sums &sums, int patch,
                       bool is_constant) {
    constexpr int per_block = out_tile_n / Schedule::patch_n, middle = (first + end) / 2;
    if constexpr (end - first == 1) {
        EACH (sum, Algorithm::sums)
            EACH (i, FragmentLayout::size) {
                to[sum][i] =
                    sums[first / per_block][sum * out_tile_n / 2 + first % per_block * FragmentLayout::size + i];
                // Without this the search becomes a select over every register.
                if (!is_constant) asm volatile("" : "+f"(to[sum][i]));
            }
    } else if (patch < middle) {
        pick_patch<first, middle>(to, sums, patch, is_constant);
    } else {
        pick_patch<middle, end>(to, sums, patch, is_constant);
    }
}

template <class Storage>
INLINE void consume_tiles(const ContractionParams &p, const Arguments &args, Storage &shared, int warp) {
    Consumer consumer(p, shared, warp);
    ChunkSender<row_blocks> sender(p, shared.chunks[warp], consumer.first_row);
    RunningMaximum largest;
    Handover &handover = shared.handover;
    TermTurn term_turn;
    int tile = first_tile();
    const auto skip_other_groups_tile = [&] { consumer.skip_tile(), term_turn.advance(), tile += tile_stride(); };
    if (Schedule::ping_pong && consumer.group == 1) skip_other_groups_tile();

    while (tile < p.cluster_tiles) {
        if (Schedule::ping_pong && tile != first_tile()) sync_threads(turn_barrier + consumer.group, consumer_threads);
        Consumer::Sums sums;
        consumer.accumulate(sums, [&] {
            if (Schedule::ping_pong && tile + tile_stride() < p.cluster_tiles)
                signal_threads(turn_barrier + 1 - consumer.group, consumer_threads);
        });

        handover.term_ring.wait_full(term_turn);
        const Place place = handover.places[term_turn.slot];
        finish_fragments(p, args, handover.terms[term_turn.slot], place, sender, largest,
                         [&](auto &to, int patch, bool is_constant) {
                             pick_patch<0, ChunkSender<row_blocks>::patches>(to, sums, patch, is_constant);
                         });
        handover.term_ring.empty[term_turn.slot].arrive_as_warp();
        term_turn.advance(), tile += tile_stride();
        if (Schedule::ping_pong) skip_other_groups_tile();
    }
    sender.close();
    largest.publish(p);
}

template <class Storage>
INLINE void consume_one_tile(const ContractionParams &p, const Arguments &args, Storage &shared, int warp) {
    const Place place = place_of(p, first_tile());
    Consumer consumer(p, shared, warp);
    Consumer::Sums sums;
    consumer.accumulate(sums, [] {});

    sync_threads(consumers_barrier, consumer_threads); // The sums take the stages' place.
    EACH (block, row_blocks) shared.sum_tile.put(sums[block], consumer.first_row + block * 64, 0);
    if (p.cluster_splits > 1) {
        sync_cluster();
    } else {
        sync_threads(consumers_barrier, consumer_threads);
    }
    if (has_terms) shared.handover.term_ring.wait_full({});
    finish_tile<consumer_threads>(p, args, place, shared.sum_tile, shared.handover.terms[0], threadIdx.x - 128);
}

INLINE void run_contraction(const ContractionParams &p, const Arguments &args) {
    Shared &shared = shared_memory_as<Shared>();
    const int warp = warp_index();
    if (threadIdx.x == 0 && p.k > 0) prefetch_map(p.a.map[0]), prefetch_map(p.b.map[0]);
    if (threadIdx.x == 32) {
        shared.handover.init(groups_per_tile * 4 * cluster_blocks, groups_per_tile * 4);
        if (p.store == Store::by_tma) prefetch_map(p.out_map);
    }
    __syncthreads();
    if (cluster_blocks > 1) meet_cluster();
    let_next_kernel_start();

    if (warp < 4) {
        if constexpr (Schedule::producer_registers > 0) give_up_registers<Schedule::producer_registers>();
        produce(p, args, shared.stages, shared.handover, warp);
        if (!Schedule::persistent && p.cluster_splits > 1) sync_cluster();
    } else {
        if constexpr (Schedule::producer_registers > 0) take_registers<Schedule::consumer_registers>();
        if (warp == 4) prefetch_first_steps<Rows>(p);
        if (warp == 5) prefetch_first_steps<Columns>(p);
        wait_for_previous_kernel();
        if constexpr (Schedule::persistent) {
            consume_tiles(p, args, shared, warp - 4);
        } else {
            consume_one_tile(p, args, shared, warp - 4);
        }
    }
    // Other blocks may still signal this one's barriers, or read its sums.
    if (cluster_blocks > 1 || p.cluster_splits > 1) meet_cluster();
}
