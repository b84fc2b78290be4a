// The contraction for sm_100: four warps of producers, four that finish tiles, and one that multiplies.
#pragma once
#include "contraction/producers.cuh"
#include "tile/register_epilogue.cuh"
#include "tile/tcgen05_multiplier.cuh"
#include "tile/warp_store.cuh"

template <class Schedule, class Algorithm>
struct Tcgen05Kernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Producers = ::Producers<Parts>;
    using Stages = typename Producers::Stages;
    using Output = typename Parts::Output;
    using Accumulators = TensorAccumulators<Schedule::tile_n, Parts::Cluster::most_blocks>;
    using Sink = WarpStore<Output, typename Producers::Maps,
                           WarpStoreShape{.blocks = 2,
                                          .block_pitch = 16,
                                          .subtile_width = Schedule::subtile_width,
                                          .chunk_n = Schedule::chunk_n,
                                          .buffers = Schedule::store_buffers}>;
    static constexpr int finishing_warps = Accumulators::reading_warps, multiplying_warp = 8;

    struct Shared {
        typename Stages::Tiles tiles;
        typename Sink::Buffers outputs[finishing_warps];
        typename Producers::Storage producers;
        Accumulators accumulators;
    };
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        const Parts parts{p, algorithm};
        Shared &shared = shared_memory_as<Shared>();
        const Producers producers{parts, shared.tiles, shared.producers};
        const int warp = warp_index();
        const bool leads_pair = parts.cluster().rank_m() == 0;
        Producers::prefetch_maps(p);
        if (Schedule::pairs) meet_cluster(); // Both blocks must have started before they allocate.
        producers.init(1 + (Stages::has_scales ? finishing_warps : 0), finishing_warps, Schedule::pairs && leads_pair);
        if (threadIdx.x == 128) shared.accumulators.init();
        if (warp == multiplying_warp) shared.accumulators.allocate();
        meet_everyone();
        let_next_kernel_start();

        if (warp < 4) {
            give_up_registers<Schedule::producer_registers>();
            producers.run(warp, [] {});
        } else if (warp < multiplying_warp) {
            take_registers<Schedule::consumer_registers>();
            producers.prefetch_first_steps(warp - 4);
            wait_for_previous_kernel();
            finish_tiles(parts, producers, shared, warp - 4);
        } else {
            give_up_registers<Schedule::producer_registers>();
            if (warp == multiplying_warp) multiply_tiles(parts, producers.stages(), shared.accumulators, leads_pair);
        }
        __syncwarp();
        meet_everyone();
        if (warp == multiplying_warp) shared.accumulators.free();
    }

    /// Orders tensor memory's instructions too.
    static INLINE void meet_everyone() {
        fence_before_arriving();
        __syncthreads();
        if (Schedule::pairs) meet_cluster();
        fence_after_waiting();
    }

    static INLINE void multiply_tiles(const Parts &parts, Stages stages, Accumulators &accumulators, bool leads_pair) {
        Tcgen05Multiplier<Stages, Accumulators, Schedule::promotes> multiplier(stages, accumulators);
        for (auto scheduler = parts.scheduler(); scheduler.has_tile(); scheduler.advance()) {
            const int steps = scheduler.steps().count;
            if (!leads_pair) {
                multiplier.relay_tile(steps);
                continue;
            }
            with_formats<typename Parts::Rows, typename Parts::Columns>(
                parts.formats(), [&]<class RowFormat, class ColumnFormat>(RowFormat, ColumnFormat) {
                    multiplier.template multiply_tile<RowFormat, ColumnFormat>(steps);
                });
        }
        multiplier.drain();
    }

    static INLINE void finish_tiles(const Parts &parts, const Producers &producers, Shared &shared, int warp) {
        AccumulatorReader<Accumulators> reader(shared.accumulators, warp);
        Sink sink(parts.output(), shared.outputs[warp], warp * 32);
        RegisterEpilogue<Output, Algorithm, Sink, false> epilogue(parts.output(), parts.algorithm, sink);
        PipelineState stage = producers.stages().start(), epilogue_state{Producers::epilogue_stages};
        for (auto scheduler = parts.scheduler(); scheduler.has_tile(); scheduler.advance(), epilogue_state.advance()) {
            const int steps = scheduler.steps().count;
            const auto finish = [&](auto fill) {
                producers.with_epilogue_operands(epilogue_state, [&](const auto &broadcasts, const TileCoord &coord) {
                    epilogue.finish_tile(broadcasts, coord, fill);
                });
            };
            if constexpr (Schedule::promotes) {
                Accumulator<2, Schedule::tile_n> total = {};
                reader.promote_steps(producers.stages(), stage, steps, total);
                finish([&](auto &to, int subtile, bool is_constant) {
                    pick_columns<Algorithm>(to, total, subtile, is_constant);
                });
            } else {
                if (steps > 0) reader.wait();
                finish([&](auto &to, int subtile, bool) {
                    clear(to);
                    if (steps > 0) reader.read(to, subtile / Sink::subtiles_per_block, Sink::column_of(subtile));
                });
                if (steps > 0) reader.release();
            }
        }
        epilogue.close();
    }
};
