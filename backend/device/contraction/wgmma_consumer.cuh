// A warpgroup's main loop on Hopper: it multiplies the stages that the producers fill, and hands them back.
#pragma once
#include "contraction/promotion.cuh"
#include "instructions/wgmma.cuh"

constexpr int groups_per_tile = Schedule::ping_pong ? 1 : Schedule::consumers;
constexpr int row_blocks = Rows::size / 64 / groups_per_tile;
constexpr int block_sums = Columns::size / 2;
constexpr bool widens_rows = Rows::Forms::element_bytes < Columns::Forms::element_bytes;
constexpr int stage_readers = groups_per_tile * 4 * (cluster_blocks + (has_scales ? 31 : 0));
constexpr int slices = 4;
constexpr int steps_to_store = 5; // About as long as every block's first outputs take to leave.

/// What one main loop is compiled for.
template <class RowForm, class ColumnForm, int columns>
struct LoopForm {
    using Row = RowForm;
    using Column = ColumnForm;
    static constexpr int width = columns;
};

template <class RowForm, class ColumnForm, int width, class Body>
INLINE void with_width(int wanted, Body body) {
    if constexpr (narrows && width > Schedule::narrowest_n) {
        if (wanted != width) return with_width<RowForm, ColumnForm, width - Schedule::width_step>(wanted, body);
    }
    body(LoopForm<RowForm, ColumnForm, width>{});
}

/// Only the usual forms have a loop for each width.
template <class Body>
INLINE void with_loop_form(const ContractionParams &p, Body body) {
    with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
        if constexpr (same<RowForm, typename Rows::Forms::Usual> && same<ColumnForm, typename Columns::Forms::Usual>) {
            with_width<RowForm, ColumnForm, Columns::size>(tile_width(p), body);
        } else {
            body(LoopForm<RowForm, ColumnForm, Columns::size>{});
        }
    });
}

using ThreadScales = FragmentScales<row_blocks, 64>;

class Consumer {
public:
    using Sums = float[row_blocks][block_sums];

    INLINE Consumer(const ContractionParams &p, Stages &stages, Handover &handover, int warp)
        : p(p), stages(stages), handover(handover), group(warp / 4),
          first_block(Schedule::ping_pong ? 0 : group * row_blocks), first_row(first_block * 64 + warp % 4 * 16),
          steps(Steps(p).count), turn(Stages::first_turn(p)) {}

    /// Sums one tile, calling `on_last_issue` once the tensor cores have been given all of it. A schedule that
    /// defers outputs has `in_pause` called a few steps in, while the other warpgroup keeps the tensor cores busy.
    template <class OnLastIssue, class InPause>
    INLINE void accumulate(Sums &sums, OnLastIssue on_last_issue, InPause in_pause) {
        constexpr bool in_flight = !Schedule::promotes && !widens_rows;
        // The first instruction overwrites the sums, so clearing them is left out where nothing would hide it.
        if (!in_flight || Schedule::ping_pong || !Schedule::persistent || steps <= 0) {
            EACH (block, row_blocks) {
                EACH (i, block_sums) sums[block][i] = 0;
                pin<block_sums>(sums[block]);
            }
        }
        if (steps <= 0) return in_pause(), on_last_issue();
        float partial[block_sums]; // One set for all the loops, or the assembler runs out of registers.
        int done = 0, leg = Schedule::defers_outputs ? min(steps_to_store + 2 * group, steps) : steps;
#pragma unroll 1
        do {
            with_loop_form(p, [&]<class Loop>(Loop) {
                if constexpr (in_flight) {
                    accumulate_in_flight<Loop>(sums, leg, done > 0, on_last_issue);
                } else {
                    accumulate_by_blocks<Loop>(sums, partial, leg);
                    on_last_issue();
                }
            });
            in_pause();
            done += leg, leg = steps - done;
        } while (Schedule::defers_outputs && leg > 0);
    }

    INLINE void skip_tile() { turn.advance(steps); }

    const ContractionParams &p;
    Stages &stages;
    Handover &handover;
    const int group, first_block, first_row, steps;

private:
    /// One step's instructions are always running while the next step's are issued.
    template <class Loop, class Callback>
    INLINE void accumulate_in_flight(Sums &sums, int count, bool keep, Callback on_last_issue) {
        int previous = 0, step = 0;
#pragma unroll 1
        do { // A path round the loop would make the assembler serialise the instructions.
            const WgmmaTile<Loop::Row::transposed> rows(stages.tile<Rows>(p, turn) + first_block * 8192);
            const WgmmaTile<Loop::Column::transposed> columns(stages.tile<Columns>(p, turn));
            handover.stage_ring.wait_full(turn);
            wgmma_begin();
            EACH (block, row_blocks)
                wgmma_step<typename Loop::Row, typename Loop::Column, Loop::width>(sums[block], rows.at(block, 0),
                                                                                   columns.at(0, 0), keep || step > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0) release(previous);
            previous = turn.slot, turn.advance();
        } while (++step < count);
        on_last_issue();
        wgmma_wait<0>();
        EACH (block, row_blocks) pin<Loop::width / 2>(sums[block]);
        release(previous);
    }

    /// Each block of rows is waited for, while the other warpgroup keeps the tensor cores busy.
    template <class Loop>
    INLINE void accumulate_by_blocks(Sums &sums, float (&partial)[block_sums], int count) {
        // What limits this loop is the time from one block's end to the next one's issue, so each step's wait and
        // scales are dealt with while the step before it runs.
        ThreadScales next_scales;
        const auto prepare = [&](Turn step) {
            handover.stage_ring.wait_full(step);
            next_scales.load(handover.scales[has_scales ? step.slot : 0], first_row);
        };
        prepare(turn);
        int left = count - 1;
#pragma unroll 1
        do {
            const ThreadScales scales = next_scales;
            Turn next = turn;
            next.advance();
            EACH (block, row_blocks) {
                const bool is_last = block == row_blocks - 1;
                float (&target)[block_sums] = Schedule::promotes ? partial : sums[block];
                issue_block<Loop>(target, block, !Schedule::promotes);
                if (is_last && left > 0) prepare(next);
                wgmma_wait<0>();
                pin<Loop::width / 2>(target);
                if (is_last && !ThreadScales::per_column) release(turn.slot);
                if constexpr (Schedule::promotes) {
                    scales.promote<Loop::width>(handover.scales[has_scales ? turn.slot : 0], block, 0, partial,
                                                sums[block]);
                    pin<Loop::width / 2>(sums[block]);
                }
                if (is_last && ThreadScales::per_column) release(turn.slot);
            }
            turn = next;
        } while (--left >= 0);
    }

    template <class Loop>
    INLINE void issue_block(float (&sums)[block_sums], int block, bool keep) {
        using RowForm = typename Loop::Row;
        using ColumnForm = typename Loop::Column;
        const u8 *row_tile = stages.tile<Rows>(p, turn);
        const WgmmaTile<ColumnForm::transposed> columns(stages.tile<Columns>(p, turn));
        if constexpr (widens_rows) {
            u32 fragments[slices][4];
            EACH (slice, slices)
                load_widened<typename ColumnForm::Element, typename RowForm::Element, Rows::row_bytes>(
                    fragments[slice], row_tile, first_row + block * 64, slice * 16);
            wgmma_begin();
            EACH (slice, slices)
                wgmma_from_registers<ColumnForm, Loop::width>(sums, fragments[slice], columns.at(0, slice),
                                                              keep || slice > 0);
        } else {
            const WgmmaTile<RowForm::transposed> rows(row_tile + first_block * 8192);
            wgmma_begin();
            wgmma_step<RowForm, ColumnForm, Loop::width>(sums, rows.at(block, 0), columns.at(0, 0), keep);
        }
        wgmma_commit();
    }

    /// Tells every block that fills this slot that this warp has read it.
    INLINE void release(int slot) {
        // Rows that are widened need no fence: a wgmma that used their values has ended.
        if (has_scales || widens_rows) __syncwarp();
        Barrier &empty = handover.stage_ring.empty[slot];
        if constexpr (has_scales) { // Each lane arrives here, for racecheck's sake. Other blocks write no scales.
            const int own = blockIdx.x % cluster_blocks;
            empty.arrive();
            if (lane_index() < cluster_blocks - 1) empty.arrive_in(first_sharer() + (own ^ (lane_index() + 1)));
        } else if constexpr (cluster_blocks == 1) {
            if (lane_index() == 0) empty.arrive();
        } else {
            if (lane_index() < cluster_blocks) empty.arrive_in(first_sharer() + lane_index());
        }
    }

    Turn turn;
};
