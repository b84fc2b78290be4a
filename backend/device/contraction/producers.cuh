// The warpgroup that feeds a warp-specialised kernel. Two warps issue TMA, one for each operand, and two helper warps
// compute the scales along k and the epilogue's broadcasts. A gathered operand has a warpgroup of its own, or
// where there are no registers for that, its loader and one of the helpers.
#pragma once
#include "contraction/parts.cuh"
#include "tile/stages.cuh"
#include "tile/tma_loader.cuh"

template <class Parts>
struct Producers {
    using Schedule = typename Parts::Schedule;
    using Algorithm = typename Parts::Algorithm;
    using Rows = typename Parts::Rows;
    using Columns = typename Parts::Columns;
    using Maps = MapSource<Schedule::device_maps>;
    using Stages = OperandStages<Rows, Columns,
                                 StageShape{.count = Schedule::stages,
                                            .most = Schedule::most_stages,
                                            .holds_scales = Schedule::stages_hold_scales}>;
    static constexpr int epilogue_stages = Schedule::epilogue_stages;
    static constexpr bool feed_epilogue =
        Schedule::persistent || Algorithm::m_broadcasts + Algorithm::n_broadcasts + Algorithm::aux_operands > 0;

    static constexpr int gathered = Schedule::gathers_a + Schedule::gathers_b, gather_warps = Schedule::gather_warps;
    static constexpr bool has_gatherers = gather_warps == 4; // As a warpgroup.

    /// All that the producers and the consumers share, apart from the operands' tiles.
    struct Storage {
        typename Parts::Broadcasts broadcasts[epilogue_stages];
        typename Stages::Control control;
        Ring<epilogue_stages> epilogue_ring;
        alignas(16) TileCoord coords[epilogue_stages]; // So that the epilogue need not wait for divisions.
    };

    const Parts &parts;
    typename Stages::Tiles &tiles;
    Storage &storage;

    INLINE Stages stages() const { return {parts.p.stages, tiles, storage.control}; }

    /// Several warps share the work, and not those that load, since the first load waits for both. Each lane that
    /// passes scales or broadcasts arrives for itself, since racecheck does not follow an arrival that stands for a
    /// whole warp.
    INLINE void init(int stage_releases, int epilogue_warps, int other_writers = 0) const {
        if (threadIdx.x == 128) {
            storage.control.ring.init_full(2 - gathered + 32 * gather_warps + (Stages::has_scales ? 32 : 0) +
                                           other_writers);
            publish_barriers();
        }
        if (threadIdx.x == 64) {
            storage.control.ring.init_empty(stage_releases);
            publish_barriers();
        }
        if (threadIdx.x == 96) {
            storage.epilogue_ring.init_full(helper_threads);
            storage.epilogue_ring.init_empty(epilogue_warps * 32);
        }
    }

    static INLINE void prefetch_maps(const ContractionParams &p) {
        if constexpr (Maps::on_device) return;
        if (threadIdx.x == 160 && p.k > 0) {
            if (!Schedule::gathers_a) prefetch_map(p.a.map[0]);
            if (!Schedule::gathers_b) prefetch_map(p.b.map[0]);
            if (p.a.boxes[1].map != 0) prefetch_map(p.a.map[1]);
            if (p.b.boxes[1].map != 0) prefetch_map(p.b.map[1]);
        }
        if (threadIdx.x == 128 && p.out.store == Store::by_tma) {
            prefetch_map(p.out.map[0]);
            if (Schedule::has_window && p.out.uses_window) prefetch_map(p.out.map[1]);
        }
    }

    /// For the first two consumer warps. L2 is coherent, so this may run while the previous kernel still writes.
    INLINE void prefetch_first_steps(int warp) const {
        if (warp == 0) prefetch_operand<Rows>();
        if (warp == 1) prefetch_operand<Columns>();
    }

    /// Runs the role of `warp`, 0 to 3. Each calls `meet`, after which the barriers are ready, as late as it can.
    template <class Meet>
    INLINE void run(int warp, Meet meet) const {
        if (Algorithm::loads_indices) wait_for_previous_kernel();
        const int first_gatherer = Parts::template gathers<Rows> ? 0 : 1, second_gatherer = gathered == 2 ? 1 : 3;
        if (gather_warps == 2 && (warp == first_gatherer || warp == second_gatherer)) {
            meet();
            gather(warp == second_gatherer);
        } else if (warp == 0) {
            load_operand<Rows>(meet);
        } else if (warp == 1) {
            load_operand<Columns>(meet);
        } else {
            meet();
            if constexpr (Stages::has_scales || feed_epilogue) help(warp - 2);
        }
        __syncwarp();
    }

    /// The role of one of the `gather_warps`.
    INLINE void gather(int warp) const {
        PipelineState state = stages().start();
        wait_for_previous_kernel();
        for (auto scheduler = parts.scheduler(); scheduler.has_tile(); scheduler.advance()) {
            const TileCoord coord = scheduler.coord();
            const StepRange steps = scheduler.steps();
            auto rows = gatherer_of<Rows>(coord, steps, warp);
            auto columns = gatherer_of<Columns>(coord, steps, warp);
#pragma unroll 1
            for (int left = steps.count; left > 0; left--, state.advance()) {
                stages().ring().wait_empty(state);
                rows.load_next(stages().template tile<Rows>(state));
                columns.load_next(stages().template tile<Columns>(state));
                arrive_after_copies(&stages().ring().full[state.index]);
            }
        }
        commit_copies();
        wait_for_copies<0>();
    }

    /// For consumers: calls `finish(broadcasts, coord)` for the tile at `state`.
    template <class Finish>
    INLINE void with_epilogue_operands(PipelineState state, Finish finish) const {
        storage.epilogue_ring.wait_full(state);
        const TileCoord coord = storage.coords[state.index];
        finish(storage.broadcasts[state.index], coord);
        storage.epilogue_ring.empty[state.index].arrive();
    }

    /// For the consumers of a kernel that takes one tile.
    INLINE const typename Parts::Broadcasts &only_broadcasts() const {
        if (feed_epilogue) storage.epilogue_ring.wait_full({1});
        return storage.broadcasts[0];
    }

private:
    static constexpr int helper_warps = gather_warps == 2 && gathered == 1 ? 1 : 2, helper_threads = helper_warps * 32;
    template <class Tile>
    using Loader = TmaLoader<Tile, typename Parts::Cluster, Maps>;

    struct NotGathered {
        INLINE void load_next(u8 *) {}
    };
    template <class Tile>
    INLINE auto gatherer_of(const TileCoord &coord, StepRange steps, int warp) const {
        if constexpr (Parts::template gathers<Tile>) {
            return parts.template gather_loader<Tile, gather_warps>(coord, steps, warp);
        } else {
            return NotGathered();
        }
    }

    template <class Tile>
    INLINE void prefetch_operand() const {
        if constexpr (Maps::on_device || Algorithm::loads_indices || Parts::template gathers<Tile>) return;
        const OperandParams &operand = parts.template operand<Tile>();
        if (operand.prefetch_steps == 0) return;
        const auto scheduler = parts.scheduler();
        const StepRange steps = scheduler.steps();
        const Maps maps;
        const Loader<Tile> loader(operand, parts.cluster(), maps, parts.template coord_in<Tile>(scheduler.coord()));
        loader.prefetch({steps.first, min(steps.count, operand.prefetch_steps)});
    }

    template <class Tile, class Meet>
    INLINE void load_operand(Meet meet) const {
        const OperandParams &operand = parts.template operand<Tile>();
        PipelineState state = stages().start();
        Maps maps;
        constexpr bool is_gathered = Parts::template gathers<Tile>;
        if (is_gathered || (Algorithm::is_grouped && !parts.scheduler().has_tile())) meet();
        for (auto scheduler = parts.scheduler(); !is_gathered && scheduler.has_tile(); scheduler.advance()) {
            const TileCoord coord = parts.template coord_in<Tile>(scheduler.coord());
            const StepRange steps = scheduler.steps();
            const Loader<Tile> loader(operand, parts.cluster(), maps, coord, steps.shift);
            const auto start = [&]() INLINE_LAMBDA {
                if (!scheduler.is_first()) return;
                meet();
                wait_for_previous_kernel();
            };
            if constexpr (Maps::on_device) {
                start();
                maps.template acquire<Tile::parts>(operand, coord.batch);
            }
            loader.with_load([&](auto load) INLINE_LAMBDA {
                if constexpr (!Maps::on_device) start();
                stages().template fill<Tile>(load, steps, state);
            });
        }
    }

    INLINE void help(int helper) const {
        ScaleLoader<Stages, helper_warps, Schedule::persistent ? 10 : 16> scales(stages(), helper);
        PipelineState state{epilogue_stages};
        for (auto scheduler = parts.scheduler(); scheduler.has_tile(); scheduler.advance(), state.advance()) {
            const TileCoord coord = scheduler.coord();
            wait_for_previous_kernel();
            // These end a ring of stages ahead of the consumers, which leaves time for the broadcasts.
            if constexpr (Stages::has_scales) scales.load_tile(parts.scales(coord), scheduler.steps());
            if constexpr (feed_epilogue) {
                const int thread = helper * 32 + lane_index();
                storage.epilogue_ring.wait_empty(state);
                storage.broadcasts[state.index].template compute<helper_threads>(parts.output(), parts.algorithm, coord,
                                                                                 thread);
                if (thread == 0) storage.coords[state.index] = coord;
                storage.epilogue_ring.full[state.index].arrive();
                prefetch_aux_operands<helper_threads>(parts.output(), parts.algorithm, coord, thread);
            }
        }
    }
};

/// The shared memory of a kernel that takes one tile.
template <class Parts>
struct OneTileShared {
    union {
        typename Producers<Parts>::Stages::Tiles tiles;
        typename Parts::AccumulatorTile accumulator;
    };
    typename Producers<Parts>::Storage producers;
};
