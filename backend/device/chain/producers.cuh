// The warps that feed a warp-specialised chain. One schedules, and the others load: by TMA, a warp for each operand,
// or all together by gathering.
#pragma once
#include "chain/gather.cuh"
#include "instructions/tma.cuh"
#include "tile/ring.cuh"

using sylvite::abi::CachePolicy;

template <class Shape>
struct ChainShared {
    static constexpr int work_stages = 3;

    u8 queries[Shape::query_stages][Shape::rows * Shape::size * 2];
    u8 keys[Shape::key_stages][Shape::keys * Shape::size * 2];
    u8 values[Shape::value_stages][Shape::keys * Shape::value_size * 2];
    Work work[work_stages];
    KeyStep steps[Shape::key_stages];
    Ring<work_stages> work_ring;
    Ring<Shape::query_stages> query_ring;
    Ring<Shape::key_stages> key_ring;
    Ring<Shape::value_stages> value_ring;
    Share share;
};

template <class Shape, class Algorithm>
struct ChainProducers {
    using Shared = ChainShared<Shape>;
    using Scheduler = ChainScheduler<Algorithm, Shape::keys>;
    using Steps = KeySteps<Algorithm, Shape::keys>;
    static constexpr int loaders = Shape::producer_warps - 1, consumer_warps = Shape::rows / 16;

    const RowTiles<Algorithm> tiles;
    Shared &shared;

    INLINE void init() const {
        // Each gathering lane arrives when its copies end, and each warp for what it stored.
        constexpr int writers = Shape::gathers ? 33 * loaders : 1;
        const auto init_in = [&](int warp, auto &ring, int producers, int consumers) {
            if (threadIdx.x != 32 * warp) return;
            ring.init_full(producers);
            ring.init_empty(consumers);
            publish_barriers();
        };
        init_in(0, shared.work_ring, 1, loaders + consumer_warps);
        init_in(1, shared.query_ring, writers, consumer_warps);
        init_in(2, shared.key_ring, writers, consumer_warps);
        init_in(3, shared.value_ring, writers, consumer_warps);
        if (!Shape::gathers && threadIdx.x == 128) {
            prefetch_map(tiles.p.query_map);
            prefetch_map(tiles.p.key_map);
            prefetch_map(tiles.p.value_map);
        }
    }

    INLINE void run(Scheduler &scheduler, int warp) const {
        if (warp == 0) return schedule(scheduler);
        wait_for_previous_kernel();
        if constexpr (Shape::gathers) {
            gather(warp - 1);
        } else if (warp == 1) {
            copy_queries();
        } else if (warp == 2) {
            copy_steps<true>(tiles.p.key_map, shared.keys, shared.key_ring);
        } else {
            copy_steps<false>(tiles.p.value_map, shared.values, shared.value_ring);
        }
    }

private:
    INLINE void schedule(Scheduler &scheduler) const {
        for (PipelineState state{Shared::work_stages};; state.advance()) {
            shared.work_ring.wait_empty(state);
            const bool has_work = scheduler.next(shared.work[state.index], lane_index() == 0);
            if (lane_index() == 0) {
                if (!has_work) shared.work[state.index].tile.rows = 0;
                shared.work_ring.full[state.index].arrive();
            }
            if (!has_work) return;
        }
    }

    template <class Load>
    INLINE void for_each_work(Load load) const {
        for (PipelineState state{Shared::work_stages};; state.advance()) {
            shared.work_ring.wait_full(state);
            if (shared.work[state.index].tile.rows == 0) return;
            load(shared.work[state.index]);
            shared.work_ring.empty[state.index].arrive_as_warp();
        }
    }

    template <int rank, int rows, int bytes>
    static INLINE void copy_tile(u8 (&to)[bytes], const sylvite::abi::TensorMap &map, Corner corner, Barrier &done,
                                 CachePolicy policy) {
        EACH (block, bytes / (rows * 128)) {
            corner.at[0] = 64 * block;
            tma_load<rank>(to + block * rows * 128, map, corner, done, u64(policy));
        }
    }

    INLINE void copy_queries() const {
        PipelineState state{Shape::query_stages};
        for_each_work([&](const Work &work) INLINE_LAMBDA {
            const Row row = tiles.row(work.tile, 0);
            shared.query_ring.wait_empty(state);
            if (is_elected_lane()) {
                Barrier &done = shared.query_ring.full[state.index];
                done.arrive_expecting(tiles.p.query_bytes);
                copy_tile<1 + Algorithm::dims, Shape::rows>(shared.queries[state.index], tiles.p.query_map,
                                                            {0, row.at[0], row.at[1], row.at[2], row.at[3]}, done,
                                                            CachePolicy::normal);
            }
            state.advance();
        });
    }

    template <bool are_keys, int stages, int bytes>
    INLINE void copy_steps(const sylvite::abi::TensorMap &map, u8 (&to)[stages][bytes], Ring<stages> &ring) const {
        using Reader = Either<are_keys, typename Algorithm::Keys, typename Algorithm::Values>;
        PipelineState state{stages};
        // Keys that only one tile reads should not push the rest, and this code, out of L2.
        const auto policy = tiles.p.rows.batch_tiles == 1 ? CachePolicy::evict_first : CachePolicy::normal;
        for_each_work([&](const Work &work) INLINE_LAMBDA {
            Corner corner = {};
            Reader::outer_coordinates(tiles.algorithm.args, tiles.row(work.tile, 0), corner.at + 2);
#pragma unroll 1
            for (Steps steps(work.keys); steps.has_step(); state.advance()) {
                const KeyStep step = steps.next();
                corner.at[1] = step.key;
                ring.wait_empty(state);
                if (is_elected_lane()) {
                    if (are_keys) shared.steps[state.index] = step;
                    ring.full[state.index].arrive_expecting(bytes);
                    copy_tile<Reader::map_rank, Shape::keys>(to[state.index], map, corner, ring.full[state.index],
                                                             policy);
                }
            }
        });
    }

    INLINE void gather(int warp) const {
        PipelineState queries{Shape::query_stages}, keys{Shape::key_stages}, values{Shape::value_stages};
        const auto fill = [&](auto &ring, PipelineState &state, auto load) INLINE_LAMBDA {
            ring.wait_empty(state);
            if (load(state.index)) fence_before_tma();
            arrive_after_copies(&ring.full[state.index]);
            ring.full[state.index].arrive_as_warp();
            state.advance();
        };
        for_each_work([&](const Work &work) INLINE_LAMBDA {
            const auto gatherer = ChainGatherer<Algorithm, Shape, loaders>(tiles, warp).start(work);
            Steps steps(work.keys);
            KeyStep coming = steps.next();
            auto indices = gatherer.look_up(coming.key);
            fill(shared.query_ring, queries,
                 [&](int stage) INLINE_LAMBDA { return gatherer.load_queries(shared.queries[stage], work.tile); });
#pragma unroll 1
            for (bool has_step = true; has_step;) {
                const KeyStep step = coming;
                const auto places = gatherer.locate(step.key, indices);
                has_step = steps.has_step();
                if (has_step) {
                    coming = steps.next();
                    indices = gatherer.look_up(coming.key);
                }
                fill(shared.key_ring, keys, [&](int stage) INLINE_LAMBDA {
                    if (warp == 0 && lane_index() == 0) shared.steps[stage] = step;
                    return gatherer.load_keys(shared.keys[stage], step.key, places);
                });
                fill(shared.value_ring, values, [&](int stage) INLINE_LAMBDA {
                    return gatherer.load_values(shared.values[stage], step.key, places);
                });
            }
        });
        commit_copies();
        wait_for_copies<0>();
    }
};
