// Walks with vectors across neighbouring rows: each element of a vector has its own totals, and the block's warps
// take alternate columns. The grid's x is the blocks that share those rows, and its y and z the groups of rows.
#pragma once
#include "rows/folds.cuh"
#include "rows/groups.cuh"

using sylvite::abi::across_warps;

/// A reduction whose total is several words counts as that many. None has more than `most_words`.
template <class Chunk, int row_dims, int reductions, int most_words>
class AcrossWalker {
public:
    static constexpr int vector_size = Chunk::vector_size, vectors = Chunk::vectors;
    static constexpr int block_rows = 32 * vector_size;
    using Exchange = Slot<most_words>[across_warps][vector_size][32];

    INLINE AcrossWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), split(blockIdx.x), group(group_index(p.first_group)),
          row(p, group / divide_up(p.rows[0], block_rows), 1),
          first_row(group % divide_up(p.rows[0], block_rows) * block_rows + threadIdx.x * vector_size) {}

    INLINE bool computes(int level) const { return p.level < 0 || p.level == level; }
    INLINE bool ends_at(int level) const { return p.level == level; }

    template <class Visit>
    INLINE void for_each_chunk(Visit visit) const {
        const int first = split * p.split_columns, end = first + min(p.split_columns, p.columns - first);
#pragma unroll 1
        for (int column = first; column < end; column += vectors * across_warps)
            visit(Chunk{first_row, 0, p.rows[0], column + int(threadIdx.y), across_warps, end, vectors, 32});
    }

    template <class Fold>
    INLINE void combine(int reduction, int level, typename Fold::Value (&totals)[vector_size]) {
        using Value = typename Fold::Value;
        u32 *of_reduction =
            reinterpret_cast<u32 *>(p.partials) + (i64(group) * reductions + reduction) * p.parts * block_rows;
        Value *partials = reinterpret_cast<Value *>(of_reduction) + threadIdx.x;
        if (!computes(level)) {
#pragma unroll 4
            for (int part = threadIdx.y; part < p.parts; part += across_warps)
                EACH (i, vector_size) totals[i] = Fold::of(totals[i], partials[part * block_rows + i * 32]);
        }
        if (reduction > 0) __syncthreads();
        EACH (i, vector_size) exchange[threadIdx.y][i][threadIdx.x] = copy_as<Slot<most_words>>(totals[i]);
        __syncthreads();
        // Totals of several words take long to fold, so the warps share that work instead of each repeating it.
        constexpr bool shares_work = words_in<Value>() > 1;
        if constexpr (shares_work) {
#pragma unroll 1
            for (int i = threadIdx.y; i < vector_size; i += across_warps)
                exchange[0][i][threadIdx.x] = copy_as<Slot<most_words>>(fold_warps<Fold>(i));
            __syncthreads();
        }
        EACH (i, vector_size) {
            totals[i] = shares_work ? copy_as<Value>(exchange[0][i][threadIdx.x]) : fold_warps<Fold>(i);
            if (ends_at(level) && threadIdx.y == 0) partials[split * block_rows + i * 32] = totals[i];
        }
    }

    INLINE bool leads_row() const { return threadIdx.y == 0 && split == 0; }
    /// The row of element `i`. Those past the last repeat it.
    INLINE int row_at(int i) const { return min(first_row + i, p.rows[0] - 1); }
    INLINE bool has_row(int i) const { return first_row + i < p.rows[0]; }

    const RowParams &p;
    Exchange &exchange;
    const int split, group;
    const RowIndex<row_dims> row;
    const int first_row;

private:
    template <class Fold>
    INLINE typename Fold::Value fold_warps(int i) const {
        using Value = typename Fold::Value;
        Value total = copy_as<Value>(exchange[0][i][threadIdx.x]);
        EACH (warp, across_warps - 1) total = Fold::of(total, copy_as<Value>(exchange[warp + 1][i][threadIdx.x]));
        return total;
    }
};
