// Hopper's contraction: one warpgroup of producers, and one or two of consumers that issue wgmma.
//
// Cooperating consumers split each tile's rows. Ping-pong consumers take alternate tiles, so that one's epilogue
// runs under the other's main loop.
#pragma once
#include "contraction/fragment_epilogue.cuh"
#include "contraction/gather_epilogue.cuh"
#include "contraction/split_exchange.cuh"
#include "contraction/wgmma_consumer.cuh"

constexpr int consumer_threads = Schedule::consumers * 128;
using Sender = ChunkSender<row_blocks, 64>;
constexpr bool has_exchange = Schedule::persistent && Schedule::max_splits > 1;

struct Shared {
    union {
        Stages stages;
        Either<Schedule::persistent, char, SumTile> sum_tile;
    };
    Either<Schedule::persistent, Chunk[Schedule::consumers * 4][Schedule::chunks_per_warp], char> chunks;
    Handover handover;
    SplitExchange<has_exchange ? Schedule::consumers * 4 : 1, row_blocks * block_sums> exchange;
};
static_assert(sizeof(Shared) <= Schedule::shared_bytes);

/// Barrier 0 is the whole block's.
constexpr int turn_barrier = 1, consumers_barrier = 3;

template <class Storage>
INLINE void consume_tiles(const ContractionParams &p, const Arguments &args, Storage &shared, int warp) {
    Consumer consumer(p, shared.stages, shared.handover, warp);
    Sender sender(p, shared.chunks[warp], consumer.first_row);
    RunningMaximum largest;
    Handover &handover = shared.handover;
    Turn term_turn{Handover::term_slots};
    int tile = first_tile();
    const auto skip_other_groups_tile = [&] { consumer.skip_tile(), term_turn.advance(), tile += tile_stride(); };
    if (Schedule::ping_pong && consumer.group == 1) skip_other_groups_tile();

    while (tile < p.cluster_tiles) {
        if (Schedule::ping_pong && tile != first_tile()) sync_threads(turn_barrier + consumer.group, consumer_threads);
        Consumer::Sums sums;
        consumer.accumulate(
            sums,
            [&] {
                if (Schedule::ping_pong && tile + tile_stride() < p.cluster_tiles)
                    signal_threads(turn_barrier + 1 - consumer.group, consumer_threads);
            },
            [&] { sender.flush(); });

        handover.term_ring.wait_full(term_turn);
        const Place place = handover.places[term_turn.slot];
        if (!splits_in_cluster(p) ||
            shared.exchange.add(p, &shared.stages, warp, place.m + consumer.first_row < p.m, sums[0]))
            finish_fragments(p, args, handover.terms[term_turn.slot], place, sender, largest,
                             [&](auto &to, int patch, bool is_constant) {
                                 pick_patch<0, Sender::patches>(to, sums, patch, is_constant);
                             });
        handover.term_ring.empty[term_turn.slot].arrive();
        term_turn.advance(), tile += tile_stride();
        if (Schedule::ping_pong) skip_other_groups_tile();
    }
    sender.close();
    largest.publish(p);
}

template <class Storage>
INLINE void consume_one_tile(const ContractionParams &p, const Arguments &args, Storage &shared, int warp) {
    const Place place = place_of(p, first_tile());
    Consumer consumer(p, shared.stages, shared.handover, warp);
    Consumer::Sums sums;
    consumer.accumulate(sums, [] {}, [] {});

    sync_threads(consumers_barrier, consumer_threads); // The sums take the stages' place.
    EACH (block, row_blocks) shared.sum_tile.put(sums[block], consumer.first_row + block * 64, 0);
    if (splits_in_cluster(p)) {
        share_with_cluster();
    } else {
        sync_threads(consumers_barrier, consumer_threads);
    }
    if (has_terms) shared.handover.term_ring.wait_full({1});
    finish_tile<consumer_threads>(p, args, place, shared.sum_tile, shared.handover.terms[0], threadIdx.x - 128);
}

INLINE void run_contraction(const ContractionParams &p, const Arguments &args) {
    if (adds_partials(p)) return finish_partials(p, args);
    Shared &shared = shared_memory_as<Shared>();
    const int warp = warp_index();
    prefetch_maps(p);
    shared.handover.init(stage_readers, groups_per_tile * 4);
    if (has_exchange && threadIdx.x == 128) shared.exchange.init();
    __syncthreads();
    if (cluster_blocks > 1) meet_cluster();
    let_next_kernel_start();

    if (warp < 4) {
        if constexpr (Schedule::producer_registers > 0) give_up_registers<Schedule::producer_registers>();
        produce(p, args, shared.stages, shared.handover, warp);
        if (splits_in_cluster(p)) meet_cluster();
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
    if (splits_in_cluster(p) ? !Schedule::persistent : cluster_blocks > 1) meet_cluster();
}
