// The contraction for sm_120: Hopper's producers, and warps that multiply with mma.sync.
#pragma once
#include "contraction/producers.cuh"
#include "tile/mma_multiplier.cuh"

template <class Schedule, class Algorithm>
struct TmaMmaKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Producers = ::Producers<Parts>;
    using Stages = typename Producers::Stages;
    using Rows = typename Parts::Rows;
    using Columns = typename Parts::Columns;
    using Multiplier = MmaMultiplier<Rows, Columns, Schedule::mma>;
    static constexpr int consumer_threads = Multiplier::threads, consumers_barrier = 1;

    using Shared = OneTileShared<Parts>;
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        const Parts parts{p, algorithm};
        if (parts.adds_partials()) return parts.add_partials();
        Shared &shared = shared_memory_as<Shared>();
        const Producers producers{parts, shared.tiles, shared.producers};
        const int warp = warp_index();
        Producers::prefetch_maps(p);
        producers.init(consumer_threads / 32, consumer_threads / 32);
        __syncthreads();
        let_next_kernel_start();
        if (warp < 4) return producers.run(warp, [] {});

        const TileCoord coord = parts.scheduler().coord();
        Multiplier multiplier(warp - 4);
        wait_for_previous_kernel();
        with_formats<Rows, Columns>(parts.formats(), [&]<class RowFormat, class ColumnFormat>(RowFormat, ColumnFormat) {
            accumulate<RowFormat, ColumnFormat>(parts, coord, producers.stages(), multiplier);
        });

        sync_threads(consumers_barrier, consumer_threads); // The accumulator takes the stages' place.
        multiplier.put_into(shared.accumulator);
        sync_threads(consumers_barrier, consumer_threads);
        parts.staged_epilogue(producers.only_broadcasts(), coord)
            .template finish_tile<consumer_threads>(shared.accumulator, parts.cluster(), threadIdx.x - 128);
    }

    template <class RowFormat, class ColumnFormat>
    static INLINE void accumulate(const Parts &parts, const TileCoord &coord, Stages stages, Multiplier &multiplier) {
        using Operands = typename Multiplier::template Operands<RowFormat, ColumnFormat>;
        const StepRange steps = parts.scheduler().steps();
        PipelineState state = stages.start();
#pragma unroll 1
        for (int step = steps.first; step < steps.first + steps.count; step++, state.advance()) {
            multiplier.begin_step(parts.scales(coord), step);
            stages.ring().wait_full(state);
            EACH (slice, Operands::slices) {
                Operands operands;
                operands.load(stages.template tile<Rows>(state), stages.template tile<Columns>(state),
                              multiplier.first_row, multiplier.first_column, slice);
                multiplier.add(operands);
            }
            fence_before_tma(); // The last ldmatrix may still be reading.
            stages.ring().empty[state.index].arrive_as_warp();
            multiplier.end_step();
        }
    }
};
