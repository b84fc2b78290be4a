// Walks tiles: a block holds `Schedule::tile_rows` by `Schedule::tile_columns`, and reductions cover all of it.
#pragma once
#include "rows/vectors.cuh"

using sylvite::abi::tile_warps;

class RowWalker {
public:
    static constexpr int row_lanes = Schedule::tile_columns / vector_size, rows_at_once = tile_warps * 32 / row_lanes;
    using Exchange = u32[Schedule::reductions][tile_warps];

    INLINE RowWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), down(divide_up(p.rows[0], Schedule::tile_rows)),
          first_column(blockIdx.x * Schedule::tile_columns),
          first_row((Schedule::row_dims == 1 ? group_index(p) : group_index(p) % down) * Schedule::tile_rows),
          row(p, Schedule::row_dims == 1 ? 0 : group_index(p) / down, 1) {}

    INLINE bool leads_row() const { return threadIdx.x == 0; }

    INLINE Chunk only_chunk() const {
        return {first_column + int(threadIdx.x) % row_lanes * vector_size,
                0,
                p.columns,
                first_row + int(threadIdx.x) / row_lanes,
                rows_at_once,
                min(p.rows[0], first_row + Schedule::tile_rows),
                vectors,
                row_lanes};
    }

    template <class Fold>
    INLINE void combine(int reduction, int, typename Fold::Value &total) {
        total = fold_lanes<Fold>(total, 32);
        if (lane_index() == 0) exchange[reduction][threadIdx.x / 32] = reinterpret<u32>(total);
        __syncthreads();
        total = fold_lanes<Fold>(reinterpret<typename Fold::Value>(exchange[reduction][lane_index() % tile_warps]),
                                 tile_warps);
    }

    const RowParams &p;
    Exchange &exchange;
    const int down, first_column, first_row;
    const RowIndex row;
};

INLINE void run_rows(const RowParams &p, const Arguments &args) {
    run_group<RowWalker, Algorithm>(p, args);
}
