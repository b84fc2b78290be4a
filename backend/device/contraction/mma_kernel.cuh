// The contraction for GPUs from sm_80 on: every warp copies with cp.async, several stages ahead, and multiplies
// with mma.sync, one slice of k behind its loads from shared memory.
#pragma once
#include "contraction/parts.cuh"
#include "tile/async_loader.cuh"
#include "tile/mma_multiplier.cuh"
#include "tile/trim.cuh"

template <class Schedule, class Algorithm>
struct MmaKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Rows = typename Parts::Rows;
    using Columns = typename Parts::Columns;
    using Multiplier = MmaMultiplier<Rows, Columns, Schedule::mma>;
    static constexpr int threads = Multiplier::threads, stages = Schedule::stages;

    struct Stage {
        u8 rows[Rows::bytes], columns[Columns::bytes];
    };
    struct Shared {
        union {
            Stage stages[Schedule::stages];
            typename Parts::AccumulatorTile accumulator;
        };
        typename Parts::Broadcasts broadcasts;
    };
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        Parts parts{p, algorithm};
        if (parts.adds_partials()) return parts.add_partials();
        Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared);
        parts.template find_groups<threads>(&shared);
        wait_for_previous_kernel();
        parts.for_own_tiles([&](const TileCoord &coord, StepRange steps)
                                INLINE_LAMBDA { run_tile(parts, shared, coord, steps); });
    }

    static INLINE void run_tile(const Parts &parts, Shared &shared, const TileCoord &coord, StepRange steps) {
        shared.broadcasts.template compute<threads>(parts.output(), parts.algorithm, coord, threadIdx.x);

        Multiplier multiplier(threadIdx.x / 32);
        with_formats<Rows, Columns>(
            parts.formats(), [&]<class RowFormat, class ColumnFormat>(RowFormat, ColumnFormat) INLINE_LAMBDA {
                accumulate<RowFormat, ColumnFormat>(parts, coord, steps, shared.stages, multiplier);
            });

        wait_for_copies<0>();
        __syncthreads(); // The accumulator takes the stages' place.
        multiplier.put_into(shared.accumulator);
        __syncthreads();
        parts.staged_epilogue(shared.broadcasts, coord)
            .template finish_tile<threads>(shared.accumulator, parts.cluster(), threadIdx.x);
    }

    template <class Tile, class Format>
    static INLINE auto loader_of(const Parts &parts, const TileCoord &coord, StepRange steps) {
        if constexpr (Parts::template gathers<Tile>) {
            return parts.template gather_loader<Tile, threads / 32>(coord, steps, warp_index());
        } else {
            return AsyncLoader<Tile, Format, threads>(parts.template operand<Tile>(), parts.p.k,
                                                      parts.template coord_in<Tile>(coord), steps);
        }
    }

    template <class RowFormat, class ColumnFormat>
    static INLINE void trim(Stage &stage, KSpan summed) {
        if (summed.end - summed.begin == Rows::k) return;
        trim_tile<Rows, RowFormat, Rows::size * 2, threads>(stage.rows, Rows::bytes, summed);
        trim_tile<Columns, ColumnFormat, Columns::size * 2, threads>(stage.columns, Columns::bytes, summed);
        __syncthreads();
    }

    template <class RowFormat, class ColumnFormat>
    static INLINE void accumulate(const Parts &parts, const TileCoord &coord, StepRange steps, Stage *ring,
                                  Multiplier &multiplier) {
        auto rows = loader_of<Rows, RowFormat>(parts, coord, steps);
        auto columns = loader_of<Columns, ColumnFormat>(parts, coord, steps);
        const auto load_next = [&]<bool is_whole>(Stage &stage) INLINE_LAMBDA {
            rows.template load_next<is_whole>(stage.rows);
            columns.template load_next<is_whole>(stage.columns);
        };
#pragma unroll 1
        for (int index = 0; index < stages - 1; index++) {
            load_next.template operator()<false>(ring[index]);
            commit_copies();
        }
        const int whole_steps = min(rows.whole_tiles(), columns.whole_tiles());

        using Operands = typename Multiplier::template Operands<RowFormat, ColumnFormat>;
        int reading = 0, writing = stages - 1;
        Operands operands[2];
        const auto load_slice = [&](int slice, int step) {
            if (slice == 0) {
                wait_for_copies<stages - 2>();
                __syncthreads();
                if constexpr (Algorithm::bounds_k)
                    trim<RowFormat, ColumnFormat>(ring[reading], steps.summed_in(step, Rows::k));
            }
            operands[slice % 2].load(ring[reading].rows, ring[reading].columns, multiplier.first_row,
                                     multiplier.first_column, slice);
        };
        load_slice(0, 0);
#pragma unroll 1
        for (int step = 0; step < steps.count; step++) {
            multiplier.begin_step(parts.scales(coord), steps.first + step);
            if (step < whole_steps) {
                load_next.template operator()<true>(ring[writing]);
            } else {
                load_next.template operator()<false>(ring[writing]);
            }
            commit_copies();
            EACH (slice, Operands::slices) {
                if (slice == Operands::slices - 1) {
                    writing = reading;
                    reading = reading == stages - 1 ? 0 : reading + 1;
                }
                load_slice((slice + 1) % Operands::slices, step + 1);
                multiplier.add(operands[slice % 2]);
            }
            multiplier.end_step();
        }
    }
};
