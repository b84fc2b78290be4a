// The contraction for operands that are too small, or too unaligned, to be worth staging: each warp takes tiles of
// its own, and multiplies them with mma.sync straight from global memory.
#pragma once
#include "contraction/parts.cuh"
#include "instructions/mma.cuh"
#include "tile/direct_loader.cuh"
#include "tile/direct_store.cuh"
#include "tile/register_epilogue.cuh"

/// What the scheduler sees in a cluster's place, where each warp takes tiles of its own.
struct LoneWarp {
    INLINE int along_m() const { return 1; }
    INLINE int along_n() const { return 1; }
    INLINE int rank_m() const { return 0; }
    INLINE int rank_n() const { return 0; }
    INLINE int index_in_grid() const { return blockIdx.x * (blockDim.x / 32) + warp_index(); }
    INLINE int count_in_grid() const { return gridDim.x * (blockDim.x / 32); }
};

template <class Schedule, class Algorithm>
struct DirectKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Output = typename Parts::Output;
    using RowLoader = DirectLoader<typename Parts::A>;
    using ColumnLoader = DirectLoader<typename Parts::B>;
    using Scheduler = DenseScheduler<typename Parts::M, typename Parts::N, LoneWarp, Parts::batch_dims, false>;
    using Accumulator = ::Accumulator<RowLoader::blocks, Schedule::tile_n>;
    using Element = typename Schedule::AFormats::Usual::Element;

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        const Parts parts{p, algorithm};
        const Output out = parts.output();
        auto &broadcasts = reinterpret_cast<typename Parts::Broadcasts *>(dynamic_shared)[warp_index()];
        DirectStore<Output> sink(out);
        RegisterEpilogue<Output, Algorithm, DirectStore<Output>, false> epilogue(out, algorithm, sink);
        let_next_kernel_start();
        wait_for_previous_kernel();
        for (Scheduler scheduler(p.scheduler, {}); scheduler.has_tile(); scheduler.advance()) {
            const TileCoord coord = scheduler.coord();
            broadcasts.template compute<32>(out, algorithm, coord, lane_index());
            Accumulator accumulator = {};
            accumulate(parts, coord, accumulator);
            __syncwarp();
            epilogue.finish_tile(broadcasts, coord, [&](auto &to, int subtile, bool is_constant) {
                pick_columns<Algorithm>(to, accumulator, subtile, is_constant);
            });
            __syncwarp();
        }
        epilogue.close();
    }

    static INLINE void accumulate(const Parts &parts, const TileCoord &coord, Accumulator &accumulator) {
        const ContractionParams &p = parts.p;
        RowLoader row_loader(p.a, parts.template coord_in<typename Parts::A>(coord));
        ColumnLoader column_loader(p.b, parts.template coord_in<typename Parts::B>(coord));
        const auto add_slices = [&]<int count>(int k) INLINE_LAMBDA {
            typename RowLoader::Fragments rows[count];
            typename ColumnLoader::Fragments columns[count];
            EACH (slice, count) {
                row_loader.load_next(rows[slice], k);
                column_loader.load_next(columns[slice], k);
            }
            EACH (slice, count)
                EACH (r, RowLoader::blocks)
                    EACH (c, 2 * ColumnLoader::blocks)
                        mma<Element, Element, false>(accumulator[r] + 4 * c, rows[slice][r],
                                                     columns[slice][c / 2][c % 2], columns[slice][c / 2][c % 2 + 2]);
        };
        int left = p.k;
#pragma unroll 1
        for (; left >= Schedule::tile_k; left -= Schedule::tile_k)
            add_slices.template operator()<Schedule::tile_k / 16>(16);
#pragma unroll 1
        for (; left > 0; left -= 16) add_slices.template operator()<1>(left);
    }
};
