// A chain by wgmma: some warps schedule and load, and each of the other warpgroups takes 64 rows.
#pragma once
#include "chain/wgmma_consumer.cuh"

template <class Shape, class Algorithm>
struct WgmmaChain {
    static constexpr int threads = 32 * Shape::producer_warps + 2 * Shape::rows;
    using Producers = ChainProducers<Shape, Algorithm>;
    using Shared = ChainShared<Shape>;
    static_assert(sizeof(Shared) <= Shape::shared_bytes);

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
            WgmmaConsumer<Shape, Algorithm>(producers.tiles, shared, warp - Shape::producer_warps).run();
        }
    }
};
