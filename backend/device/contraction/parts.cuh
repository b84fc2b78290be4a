// Chooses the parts that every contraction kernel has, from a generated `Schedule` and `Algorithm`, and gives each its
// share of a launch's parameters.
#pragma once
#include "instructions/tma.cuh"
#include "tile/bounded_scheduler.cuh"
#include "tile/gather_loader.cuh"
#include "tile/group_search.cuh"
#include "tile/grouped_scheduler.cuh"
#include "tile/operand_tile.cuh"
#include "tile/scale_loader.cuh"
#include "tile/staged_epilogue.cuh"

using sylvite::abi::ContractionParams;

template <class AnySchedule, class AnyAlgorithm>
struct ContractionParts {
    using Schedule = AnySchedule;
    using Algorithm = AnyAlgorithm;
    static constexpr int products = Algorithm::products, batch_dims = Algorithm::batch_dims;
    static constexpr bool splits_k = Schedule::max_splits > 1;

    using Cluster = BlockCluster<ClusterShape{.m = Schedule::cluster_m,
                                              .n = Schedule::cluster_n,
                                              .may_shrink = Schedule::cluster_shrinks,
                                              .splits_k = splits_k &&Schedule::splits_in_cluster}>;

    // With two products, a tile's columns are those of the first and then those of the second.
    using M = Side<Schedule::tile_m, Schedule::narrowest_m, Schedule::width_step>;
    using N = Side<Schedule::tile_n, Schedule::narrowest_n, Schedule::width_step>;
    using OutputN = Side<N::size / products, N::narrowest / products, N::step>;

    using A = OperandTile<typename Schedule::AFormats, M,
                          OperandShape{.axis = Axis::m,
                                       .k = Schedule::tile_k,
                                       .batch_dims = batch_dims,
                                       .scale_span = Schedule::a_scale_span,
                                       .has_lines = Schedule::a_has_lines}>;
    using B = OperandTile<typename Schedule::BFormats, N,
                          OperandShape{.axis = Axis::n,
                                       .k = Schedule::tile_k,
                                       .batch_dims = batch_dims,
                                       .parts = products,
                                       .is_halved = Schedule::pairs,
                                       .scale_span = Schedule::b_scale_span,
                                       .has_lines = Schedule::b_has_lines}>;
    /// The operands along the matrix instruction's rows and columns.
    using Rows = Either<Schedule::swap_operands, B, A>;
    using Columns = Either<Schedule::swap_operands, A, B>;

    template <class Tile>
    static constexpr bool gathers = Tile::axis == Axis::m ? Schedule::gathers_a : Schedule::gathers_b;

    using Tiles = Either<Algorithm::is_grouped, GroupedScheduler<M, OutputN, Cluster, batch_dims>,
                         DenseScheduler<M, OutputN, Cluster, batch_dims, splits_k>>;
    using Scheduler = Either<Algorithm::sums_whole_k, Tiles,
                             BoundedScheduler<Tiles, Algorithm, Schedule::tile_k, Algorithm::bounds_k>>;
    using Output = OutputTile<M, OutputN, Algorithm>;
    using Broadcasts = ::Broadcasts<Output, Algorithm, Schedule::broadcasts_at_once>;
    using AccumulatorTile = ::AccumulatorTile<M::size, N::size, Schedule::swap_operands>;

    const ContractionParams &p;
    const Algorithm &algorithm;
    u32 found_groups = 0; // As `GroupedScheduler` takes it.

    INLINE Cluster cluster() const { return {p.cluster}; }
    INLINE Tiles tiles() const {
        if constexpr (Algorithm::is_grouped) {
            return {p.scheduler, cluster(), found_groups};
        } else {
            return {p.scheduler, cluster()};
        }
    }
    INLINE Scheduler scheduler() const {
        if constexpr (Algorithm::sums_whole_k) {
            return tiles();
        } else {
            // Copies start on whole vectors, so only transposed tiles can start at any k.
            constexpr bool may_shift =
                A::Formats::may_be_transposed && B::Formats::may_be_transposed && A::scales + B::scales == 0;
            return {tiles(), algorithm, p.k, may_shift && p.a.format == 1 && p.b.format == 1};
        }
    }
    INLINE Output output() const { return {p.out, algorithm}; }

    template <class Tile>
    INLINE const OperandParams &operand() const {
        return Tile::axis == Axis::m ? p.a : p.b;
    }
    /// The tile, with the operand's own batch.
    template <class Tile>
    INLINE TileCoord coord_in(const TileCoord &coord) const {
        return {coord.m, coord.n, Tile::axis == Axis::m ? algorithm.a_batch(coord) : algorithm.b_batch(coord)};
    }
    template <class Tile, int warps>
    INLINE auto gather_loader(const TileCoord &coord, StepRange steps, int warp) const {
        constexpr bool is_a = Tile::axis == Axis::m;
        using Reader = Either<is_a, typename Algorithm::AReader, typename Algorithm::BReader>;
        const int rows =
            is_a ? min(output().end_m(coord) - coord.m, M::size) : min(output().end_n(coord) - coord.n, OutputN::size);
        return GatherLoader<Tile, Reader, typename Algorithm::Args, warps>(algorithm.args, operand<Tile>(), p.k,
                                                                           coord_in<Tile>(coord), steps, rows, warp);
    }
    INLINE FormatChoice formats() const { return {operand<Rows>().format, operand<Columns>().format}; }
    INLINE int used_columns() const {
        return Columns::Side::used(Schedule::swap_operands ? p.out.tile.m : p.out.tile.n);
    }
    INLINE TileScales<Algorithm> scales(const TileCoord &coord) const { return {algorithm, p.a.rows, p.b.rows, coord}; }

    INLINE StagedEpilogue<Output, Algorithm, Broadcasts, splits_k> staged_epilogue(const Broadcasts &broadcasts,
                                                                                   const TileCoord &coord) const {
        return {output(), p.split, algorithm, broadcasts, coord};
    }

    /// The whole block calls this before it makes a scheduler. Every block writes the same list, and reads what it
    /// wrote.
    template <int threads>
    INLINE void find_groups(void *idle_shared_memory) {
        if constexpr (Algorithm::is_grouped) {
            const FindGroupsParams &groups = p.scheduler.groups;
            wait_for_previous_kernel();
            if (groups.fits_warp()) {
                found_groups = find_tile_starts(groups, algorithm);
                return;
            }
            static_cast<GroupSearch<threads, sylvite::abi::few_grouped_rows> *>(idle_shared_memory)
                ->list_tiles(groups, algorithm);
            if constexpr (Schedule::persistent) fence_before_tma();
            __syncthreads();
            found_groups = *reinterpret_cast<const u32 *>(groups.row_tiles);
        }
    }

    /// For kernels that have a block for each tile, unless only the device knows how many tiles there are.
    template <class Visit>
    INLINE void for_own_tiles(Visit visit) const {
        Scheduler tiles = scheduler();
        if constexpr (Algorithm::is_grouped) {
            for (; tiles.has_tile(); tiles.advance()) {
                visit(tiles.coord(), tiles.steps());
                __syncthreads();
            }
        } else {
            visit(tiles.coord(), tiles.steps());
        }
    }

    INLINE bool adds_partials() const {
        return !Schedule::persistent && splits_k && p.split.pass == Pass::add_partials;
    }

    /// The second launch of a split across clusters. Its blocks are small, so that they wait beside the first launch's.
    INLINE void add_partials() const {
        if constexpr (!Schedule::persistent) {
            constexpr int threads = sylvite::abi::partial_pass_threads;
            Broadcasts &broadcasts = *reinterpret_cast<Broadcasts *>(dynamic_shared);
            const TileCoord coord = scheduler().coord();
            let_next_kernel_start();
            wait_for_previous_kernel();
            broadcasts.template compute<threads>(output(), algorithm, coord, threadIdx.x);
            __syncthreads();
            staged_epilogue(broadcasts, coord).template finish_partials<threads>(threadIdx.x);
        }
    }
};
