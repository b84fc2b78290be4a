// The contraction for sm_120: Hopper's producers, and warps that multiply with mma.sync.
#pragma once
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
                       WarpTile &tile) {
    const Steps steps(p);
    Turn turn = Stages::first_turn(p);
#pragma unroll 1
    for (int step = steps.first; step < steps.first + steps.count; step++, turn.advance()) {
        tile.begin_step(p, args, place, step);
        shared.handover.stage_ring.wait_full(turn);
        EACH (slice, slices) {
            Fragments<RowForm, ColumnForm> fragments;
            fragments.load(shared.stages.tile<Rows>(p, turn), shared.stages.tile<Columns>(p, turn), tile.first_row,
                           tile.first_column, slice);
            tile.add(fragments);
        }
        fence_before_tma(); // The last ldmatrix may still be reading.
        shared.handover.stage_ring.empty[turn.slot].arrive_as_warp();
        tile.end_step();
    }
}

INLINE void consume(const ContractionParams &p, const Arguments &args, Shared &shared, int warp) {
    const Place place = place_of(p, first_tile());
    WarpTile tile(warp);
    wait_for_previous_kernel();
    with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
        accumulate<RowForm, ColumnForm>(p, args, place, shared, tile);
    });

    sync_threads(consumers_barrier, consumer_warps * 32); // The sums take the stages' place.
    tile.put_into(shared.sum_tile);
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
