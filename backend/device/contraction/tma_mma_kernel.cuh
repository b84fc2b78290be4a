// The contraction for sm_120: Hopper's producers, and warps that multiply with mma.sync.
#pragma once
#include "contraction/gather_epilogue.cuh"
#include "contraction/producers.cuh"
#include "contraction/warp_tile.cuh"

constexpr int consumer_warps = Schedule::warps_m * Schedule::warps_n, consumers_barrier = 1;

struct Shared {
    union {
        Stages stages;
        SumTile sum_tile;
    };
    Handover handover;
};
static_assert(sizeof(Shared) <= Schedule::shared_bytes);

template <class RowForm, class ColumnForm>
INLINE void accumulate(const ContractionParams &p, const Arguments &args, const Place &place, Shared &shared,
                       int first_row, int first_column, WarpSums &sums) {
    const Steps steps(p);
    Turn turn = Stages::first_turn(p);
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; step++, turn.advance()) {
        WarpSums partial;
        WarpScales scales;
        if constexpr (Schedule::promotes) {
            clear(partial);
            scales.load(p, args, place, first_row, first_column, step);
        }
        shared.handover.stage_ring.wait_full(turn);
        EACH (slice, slices) {
            Fragments<RowForm, ColumnForm> fragments;
            fragments.load(shared.stages.tile<Rows>(p, turn), shared.stages.tile<Columns>(p, turn), first_row,
                           first_column, slice);
            fragments.multiply_into(Schedule::promotes ? partial : sums);
        }
        shared.handover.stage_ring.empty[turn.slot].arrive_as_warp();
        if constexpr (Schedule::promotes) scales.promote(sums, partial);
    }
}

INLINE void consume(const ContractionParams &p, const Arguments &args, Shared &shared, int warp) {
    const Place place = place_of(p, first_tile());
    const int first_row = warp % Schedule::warps_m * warp_rows, first_column = warp / Schedule::warps_m * warp_columns;
    WarpSums sums;
    clear(sums);
    wait_for_previous_kernel();
    with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
        accumulate<RowForm, ColumnForm>(p, args, place, shared, first_row, first_column, sums);
    });

    sync_threads(consumers_barrier, consumer_warps * 32); // The sums take the stages' place.
    EACH (block, row_blocks) shared.sum_tile.put(sums[block], first_row + block * 16, first_column);
    sync_threads(consumers_barrier, consumer_warps * 32);
    if (has_terms) shared.handover.term_ring.wait_full({1});
    finish_tile<consumer_warps * 32>(p, args, place, shared.sum_tile, shared.handover.terms[0], threadIdx.x - 128);
}

INLINE void run_contraction(const ContractionParams &p, const Arguments &args) {
    if (adds_partials(p)) return finish_partials(p, args);
    Shared &shared = shared_memory_as<Shared>();
    const int warp = warp_index();
    prefetch_maps(p);
    shared.handover.init(consumer_warps, consumer_warps);
    __syncthreads();
    let_next_kernel_start();
    if (warp < 4) {
        produce(p, args, shared.stages, shared.handover, warp);
    } else {
        consume(p, args, shared, warp - 4);
    }
}
