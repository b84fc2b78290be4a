// Walks strips: a thread takes one vector of neighbouring rows, and `column_threads` threads take alternate columns of
// it. Strips are counted through all the row dimensions, so a block is full however few rows are neighbours.
// A block's x is a run of strips, and its y the threads of a strip, and then more runs. The grid is as in across.cuh.
#pragma once
#include "rows/folds.cuh"
#include "rows/groups.cuh"
#include "rows/strip_chunk.cuh"

template <class Chunk, int row_dims, int reductions, int most_words>
class StripWalker {
public:
    static constexpr int vector_size = Chunk::vector_size, vectors = Chunk::vectors;
    using Exchange = Slot<most_words>[vector_size][sylvite::abi::strip_block_threads];

    INLINE StripWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), split(blockIdx.x), group(group_index(p.first_group)),
          column_thread(threadIdx.y & (p.column_threads - 1)), row(p, 0, 1) {
        const i64 strip = i64(group) * block_strips() + strip_in_block();
        const u32 neighbours = divide_up(p.rows[0], vector_size);
        const i64 outer = row_dims == 1 ? strip >= neighbours : u64(strip) / neighbours;
        exists = outer < i64(p.rows[1]) * p.rows[2];
        if (!exists) return;
        row = RowIndex<row_dims>(p, outer, 1);
        first_row = int(strip - outer * neighbours) * vector_size;
    }

    INLINE bool computes(int level) const { return p.level < 0 || p.level == level; }
    INLINE bool ends_at(int level) const { return p.level == level; }

    template <class Visit>
    INLINE void for_each_chunk(Visit visit) const {
        const int first = split * p.split_columns, end = exists ? first + min(p.split_columns, p.columns - first) : 0;
#pragma unroll 1
        for (int column = first + column_thread; column < end; column += vectors * p.column_threads)
            visit(Chunk{first_row, min(vector_size, p.rows[0] - first_row), column, p.column_threads, end});
    }

    template <class Fold>
    INLINE void combine(int reduction, int level, typename Fold::Value (&totals)[vector_size]) {
        using Value = typename Fold::Value;
        if (!computes(level)) {
#pragma unroll 4
            for (int part = column_thread; part < p.parts; part += p.column_threads)
                EACH (i, vector_size) totals[i] = Fold::of(totals[i], partials<Value>(reduction, part)[i]);
        }
        if (p.column_threads > 1) fold_threads<Fold>(totals);
        if (ends_at(level) && column_thread == 0)
            EACH (i, vector_size) partials<Value>(reduction, split)[i] = totals[i];
    }

    INLINE bool leads_row() const { return exists && column_thread == 0 && split == 0; }
    /// The row of element `i`. Those past the last repeat it.
    INLINE int row_at(int i) const { return min(first_row + i, p.rows[0] - 1); }
    INLINE bool has_row(int i) const { return first_row + i < p.rows[0]; }

    /// Stores an output that has one value for each row. It may end before the rows do.
    template <class T>
    INLINE void store(const Line<T> &line, const Vector<T, vector_size> &values,
                      const bool (&is_inside)[vector_size]) const {
        int length = 0;
        EACH (i, vector_size) length += is_inside[i];
        store_strip<vector_size>(line.data + first_row * line.u_stride, line.u_stride,
                                 min(length, p.rows[0] - first_row), values);
    }

    const RowParams &p;
    Exchange &exchange;
    const int split, group, column_thread;
    RowIndex<row_dims> row;

private:
    INLINE int runs_before(int y) const { return y >> (31 - __clz(p.column_threads)); }
    INLINE int block_strips() const { return runs_before(blockDim.y) * blockDim.x; }
    INLINE int strip_in_block() const { return runs_before(threadIdx.y) * blockDim.x + threadIdx.x; }

    /// This strip's totals from one of the blocks that shared it.
    template <class Value>
    INLINE Value *partials(int reduction, int part) const {
        constexpr int words = words_in<Value>();
        const i64 block = (i64(group) * reductions + reduction) * p.parts + part * words;
        u32 *totals =
            reinterpret_cast<u32 *>(p.partials) + (block * block_strips() + strip_in_block() * words) * vector_size;
        return static_cast<Value *>(__builtin_assume_aligned(totals, 16));
    }

    /// A tree, whose steps each write other slots, and so need only one barrier. Every thread gets the same bits.
    template <class Fold>
    INLINE void fold_threads(typename Fold::Value (&totals)[vector_size]) {
        using Value = typename Fold::Value;
        const int slot = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll 1
        for (int half = p.column_threads / 2; half > 0; half /= 2) {
            if (column_thread >= half && column_thread < 2 * half)
                EACH (i, vector_size) exchange[i][slot] = copy_as<Slot<most_words>>(totals[i]);
            __syncthreads();
            if (column_thread < half)
                EACH (i, vector_size)
                    totals[i] = Fold::of(totals[i], copy_as<Value>(exchange[i][slot + half * blockDim.x]));
        }
        if (column_thread == 0)
            EACH (i, vector_size) exchange[i][slot] = copy_as<Slot<most_words>>(totals[i]);
        __syncthreads();
        EACH (i, vector_size) totals[i] = copy_as<Value>(exchange[i][slot - column_thread * blockDim.x]);
    }

    bool exists = false; // The last block may have threads past the last strip.
    int first_row = 0;
};
