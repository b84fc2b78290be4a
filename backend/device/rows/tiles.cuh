// Walks tiles: a block holds `tile_rows` by `tile_columns`, and reductions cover all of it.
#pragma once
#include "rows/folds.cuh"
#include "rows/groups.cuh"

using sylvite::abi::tile_warps;

template <class Chunk, int row_dims, int reductions, int tile_columns, int tile_rows>
class TileWalker {
public:
    static constexpr int vector_size = Chunk::vector_size, vectors = Chunk::vectors;
    static constexpr int row_lanes = tile_columns / vector_size, rows_at_once = tile_warps * 32 / row_lanes;
    using Exchange = u32[reductions][tile_warps];

    INLINE TileWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), down(divide_up(p.rows[0], tile_rows)), first_column(blockIdx.x * tile_columns),
          first_row((row_dims == 1 ? group_index(p.first_group) : group_index(p.first_group) % down) * tile_rows),
          row(p, row_dims == 1 ? 0 : group_index(p.first_group) / down, 1) {}

    INLINE bool leads_row() const { return threadIdx.x == 0; }

    INLINE Chunk only_chunk() const {
        return {first_column + int(threadIdx.x) % row_lanes * vector_size,
                0,
                p.columns,
                first_row + int(threadIdx.x) / row_lanes,
                rows_at_once,
                min(p.rows[0], first_row + tile_rows),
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
    const RowIndex<row_dims> row;
};
