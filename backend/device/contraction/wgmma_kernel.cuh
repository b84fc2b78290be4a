// Hopper's contraction: one warpgroup of producers, and one or two of consumers that issue wgmma.
//
// Cooperating consumers split each tile's rows. Ping-pong consumers take alternate tiles, so that one's epilogue
// runs under the other's main loop.
#pragma once
#include "contraction/producers.cuh"
#include "tile/register_epilogue.cuh"
#include "tile/split_exchange.cuh"
#include "tile/transposing_epilogue.cuh"
#include "tile/transposing_store.cuh"
#include "tile/warp_store.cuh"
#include "tile/wgmma_multiplier.cuh"

template <class Schedule, class Algorithm>
struct WgmmaKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Producers = ::Producers<Parts>;
    using Stages = typename Producers::Stages;
    using Output = typename Parts::Output;
    static constexpr bool persistent = Schedule::persistent, ping_pong = Schedule::ping_pong;
    static constexpr bool transposes = Schedule::swap_operands, has_exchange = persistent && Parts::splits_k;
    static constexpr int consumer_warps = Schedule::consumers * 4, consumer_threads = consumer_warps * 32;
    static constexpr int warps_per_tile = ping_pong ? 4 : consumer_warps;
    static constexpr int blocks = Parts::Rows::size / 16 / warps_per_tile;
    static constexpr int threads = 128 + consumer_threads + (Producers::has_gatherers ? 128 : 0);
    /// Barrier 0 is the whole block's. The turn's, the store's, the loader's and the trimming's come in pairs.
    static constexpr int turn_barrier = 1, consumers_barrier = 3, store_barrier = 4, loader_barrier = 6,
                         start_barrier = 8, trim_barrier = 9;
    static constexpr int steps_to_store = 5; // About as long as every block's first outputs take to leave.

    using Multiplier = WgmmaMultiplier<Stages, typename Parts::Cluster,
                                       WgmmaShape{.blocks = blocks,
                                                  .promotes = Schedule::promotes,
                                                  .hides_clearing = ping_pong || !persistent,
                                                  .column_runs = Schedule::column_runs,
                                                  .pauses = Schedule::defers_outputs,
                                                  .trimming_threads = Algorithm::bounds_k ? warps_per_tile * 32 : 0,
                                                  .trim_barrier = trim_barrier}>;
    using Sink = Either<transposes,
                        TransposingStore<Output, typename Producers::Maps,
                                         TransposingStoreShape{.blocks = blocks,
                                                               .chunk_n = Schedule::chunk_n,
                                                               .round = Schedule::store_round,
                                                               .buffers = Schedule::store_buffers}>,
                        WarpStore<Output, typename Producers::Maps,
                                  WarpStoreShape{.blocks = blocks,
                                                 .block_pitch = 64,
                                                 .subtile_width = Schedule::subtile_width,
                                                 .chunk_n = Schedule::chunk_n,
                                                 .buffers = Schedule::store_buffers,
                                                 .has_window = Schedule::has_window,
                                                 .defers = Schedule::defers_outputs}>>;

    /// It takes the place of the sink, and of the epilogue in registers.
    using TransposingEpilogue = ::TransposingEpilogue<Output, Algorithm,
                                                      TransposingEpilogueShape{.threads = warps_per_tile * 32,
                                                                               .round = Schedule::store_round,
                                                                               .buffers = Schedule::store_buffers}>;
    static constexpr bool transposes_sums = Schedule::transposes_sums;
    static constexpr int warps_per_buffer = transposes_sums ? warps_per_tile : transposes ? 4 : 1;

    struct PersistentShared {
        typename Stages::Tiles tiles;
        typename Either<transposes_sums, TransposingEpilogue, Sink>::Buffers outputs[consumer_warps / warps_per_buffer];
        typename Producers::Storage producers;
        SplitExchange<has_exchange ? consumer_warps : 1, typename Algorithm::Sum> exchange;
    };
    using OneTileShared = ::OneTileShared<Parts>;
    using Shared = Either<persistent, PersistentShared, OneTileShared>;
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        Parts parts{p, algorithm};
        if (parts.adds_partials()) return parts.add_partials();
        Shared &shared = shared_memory_as<Shared>();
        const Producers producers{parts, shared.tiles, shared.producers};
        const auto cluster = parts.cluster();
        const int warp = warp_index();
        Producers::prefetch_maps(p);
        producers.init(Stages::releases(cluster, warps_per_tile), warps_per_tile);
        if constexpr (has_exchange)
            if (threadIdx.x == 224) shared.exchange.init();
        parts.template find_groups<threads>(&shared.tiles);
        // The two loaders wait later, each at a barrier of its own: all that wait at one must share the instruction.
        if (warp >= 2) {
            EACH (loader, 2) signal_threads(loader_barrier + loader, threads - 32);
            sync_threads(start_barrier, threads - 64);
        }
        const auto meet_at_start = [&]() INLINE_LAMBDA {
            if (warp < 2) sync_threads(loader_barrier + warp, threads - 32);
            if (cluster.blocks() > 1) meet_cluster();
            let_next_kernel_start();
        };

        if (warp < 4) {
            if constexpr (Schedule::producer_registers > 0) give_up_registers<Schedule::producer_registers>();
            producers.run(warp, meet_at_start);
            if (cluster.splits_k()) meet_cluster();
        } else if (Producers::has_gatherers && warp >= 4 + consumer_warps) {
            if constexpr (Schedule::producer_registers > 0) give_up_registers<Schedule::gather_registers>();
            meet_at_start();
            producers.gather(warp % 4);
            if (cluster.splits_k()) meet_cluster();
        } else {
            meet_at_start();
            if constexpr (Schedule::producer_registers > 0) take_registers<Schedule::consumer_registers>();
            producers.prefetch_first_steps(warp - 4);
            wait_for_previous_kernel();
            consume(parts, producers, shared, warp - 4);
        }
        // Other blocks may still signal this one's barriers, or read its accumulator.
        if (cluster.splits_k() ? !persistent : cluster.blocks() > 1) meet_cluster();
    }

    static INLINE Multiplier multiplier_of(const Parts &parts, const Producers &producers, int warp) {
        const int first_block = ping_pong ? 0 : warp / 4 * blocks;
        return {producers.stages(), parts.cluster(), parts.formats(), parts.used_columns(), first_block, warp % 4};
    }

    static INLINE void consume(const Parts &parts, const Producers &producers, PersistentShared &shared, int warp) {
        Multiplier multiplier = multiplier_of(parts, producers, warp);
        if constexpr (transposes_sums) {
            const int team = ping_pong ? warp / 4 : 0;
            TransposingEpilogue epilogue(parts.output(), parts.algorithm, shared.outputs[team], multiplier.first_row,
                                         store_barrier + team);
            const auto finish = [&](const auto &broadcasts, const TileCoord &coord, auto &accumulator) INLINE_LAMBDA {
                const ColumnRange range = add_splits_by_columns(parts, shared, coord, warp, accumulator);
                epilogue.finish_tile(broadcasts, coord, range, accumulator);
            };
            multiply_tiles(parts, producers, multiplier, warp / 4, [] {}, finish);
            epilogue.close();
        } else {
            Sink sink = sink_of(parts.output(), shared, warp, multiplier.first_row);
            constexpr bool carries_folds = Algorithm::row_folds > 0;
            RegisterEpilogue<Output, Algorithm, Sink, ping_pong, carries_folds> epilogue(parts.output(),
                                                                                         parts.algorithm, sink);
            const auto finish = [&](const auto &broadcasts, const TileCoord &coord, auto &accumulator) INLINE_LAMBDA {
                if (!add_splits(parts, shared, sink, coord, warp, multiplier.first_row, accumulator)) return;
                epilogue.finish_tile(broadcasts, coord, [&](auto &to, int subtile, bool is_constant) {
                    pick_columns<Algorithm>(to, accumulator, subtile, is_constant);
                });
            };
            multiply_tiles(parts, producers, multiplier, warp / 4, [&] { sink.flush(); }, finish);
            epilogue.close();
        }
    }

    /// Calls `finish(broadcasts, coord, accumulator)` for each of this warpgroup's tiles.
    template <class InPause, class Finish>
    static INLINE void multiply_tiles(const Parts &parts, const Producers &producers, Multiplier &multiplier, int group,
                                      InPause in_pause, Finish finish) {
        auto scheduler = parts.scheduler();
        PipelineState epilogue_state{Producers::epilogue_stages};
        const auto advance = [&] {
            epilogue_state.advance();
            scheduler.advance();
        };
        const auto skip_other_groups_tile = [&] {
            multiplier.skip(scheduler.steps().count);
            advance();
        };
        if (ping_pong && group == 1) skip_other_groups_tile();

        while (scheduler.has_tile()) {
            if (ping_pong && !scheduler.is_first()) sync_threads(turn_barrier + group, consumer_threads);
            const auto pass_turn = [&] {
                if (ping_pong && scheduler.has_next()) signal_threads(turn_barrier + 1 - group, consumer_threads);
            };
            typename Multiplier::Accumulator accumulator;
            if constexpr (Algorithm::is_grouped && transposes) {
                const TileCoord coord = scheduler.coord();
                multiplier.narrow_to(parts.output().end_m(coord) - coord.m);
            }
            multiplier.accumulate(accumulator, scheduler.steps(), steps_to_store + 2 * group, pass_turn, in_pause);
            producers.with_epilogue_operands(epilogue_state, [&](const auto &broadcasts, const TileCoord &coord) {
                finish(broadcasts, coord, accumulator);
            });
            advance();
            if (ping_pong) skip_other_groups_tile();
        }
    }

    static INLINE Sink sink_of(Output out, PersistentShared &shared, int warp, int first_row) {
        if constexpr (transposes) {
            return {out, shared.outputs[warp / 4], first_row, store_barrier + warp / 4};
        } else {
            return {out, shared.outputs[warp], first_row};
        }
    }

    /// Gives whether this warp has outputs to finish. The splits meet in the stages' place.
    static INLINE bool add_splits(const Parts &parts, PersistentShared &shared, Sink &sink, const TileCoord &coord,
                                  int warp, int first_row, typename Multiplier::Accumulator &accumulator) {
        const auto cluster = parts.cluster();
        if constexpr (transposes) {
            sink.range = add_splits_by_columns(parts, shared, coord, warp, accumulator);
            return true;
        } else {
            const bool has_rows = coord.m + first_row < parts.p.out.m;
            return !cluster.splits_k() || shared.exchange.add_by_warp(cluster, &shared.tiles, warp, has_rows,
                                                                      parts.used_columns(), accumulator);
        }
    }

    /// Gives the part of the tile's m that this block finishes.
    static INLINE ColumnRange add_splits_by_columns(const Parts &parts, PersistentShared &shared,
                                                    const TileCoord &coord, int warp,
                                                    typename Multiplier::Accumulator &accumulator) {
        const auto cluster = parts.cluster();
        const int width = parts.output().end_m(coord) - coord.m;
        ColumnRange range = {0, min(width, Output::M::size)};
        if (cluster.splits_k())
            range = shared.exchange.add_by_columns(cluster, &shared.tiles, warp, range.end, accumulator);
        return range;
    }

    static INLINE void consume(const Parts &parts, const Producers &producers, OneTileShared &shared, int warp) {
        const auto scheduler = parts.scheduler();
        const TileCoord coord = scheduler.coord();
        Multiplier multiplier = multiplier_of(parts, producers, warp);
        typename Multiplier::Accumulator accumulator;
        multiplier.accumulate(accumulator, scheduler.steps(), 0, [] {}, [] {});

        sync_threads(consumers_barrier, consumer_threads); // The accumulator takes the stages' place.
        EACH (block, blocks) shared.accumulator.put(accumulator[block], multiplier.first_row + block * 64, 0);
        if (parts.cluster().splits_k()) {
            share_with_cluster();
        } else {
            sync_threads(consumers_barrier, consumer_threads);
        }
        parts.staged_epilogue(producers.only_broadcasts(), coord)
            .template finish_tile<consumer_threads>(shared.accumulator, parts.cluster(), threadIdx.x - 128);
    }
};
