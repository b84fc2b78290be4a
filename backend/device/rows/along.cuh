// Walks with vectors along a row. A block's x is the threads of a row, and its y the rows; the grid's x is the
// blocks that share a row, and its y and z the groups of rows.
#pragma once
#include "rows/folds.cuh"
#include "rows/groups.cuh"
#include "rows/vectors.cuh"
#if __CUDA_ARCH__ >= 900
#include "instructions/barriers.cuh"
#endif

constexpr int most_warps = sylvite::abi::most_row_threads / 32, most_in_cluster = 8;
constexpr int most_prefetched = 64 << 10; // Bytes of one line, by one block.

/// A row that is `held` stays in registers between passes, and otherwise is read again for each.
template <class Chunk, int row_dims, int reductions, bool held, bool has_clusters>
class AlongWalker {
public:
    static constexpr int vector_size = Chunk::vector_size, vectors = Chunk::vectors;

    /// Each reduction has its own slots, so none need wait for the last one's readers. One whose total is several
    /// words counts as that many reductions.
    struct Exchange {
        u32 of_warp[at_least(reductions, 1)][most_warps * (has_clusters ? most_in_cluster : 1)];
#if __CUDA_ARCH__ >= 900
        Barrier arrived[at_least(reductions, 1)];
#endif
    };

    INLINE AlongWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), split(blockIdx.x),
          flat_row(i64(group_index(held ? 0 : p.first_group)) * blockDim.y + threadIdx.y),
          row(p, min(flat_row, p.row_count - 1), 0) {
#if __CUDA_ARCH__ >= 900
        if (!in_cluster()) return;
        if (threadIdx.x < reductions) {
            exchange.arrived[threadIdx.x].init(1);
            exchange.arrived[threadIdx.x].arrive_expecting(p.splits * warps() * sizeof(u32));
            publish_barriers();
        }
        announce_to_cluster();
#endif
    }

    /// Makes vectors start where `line` is aligned, so that even a row of odd width has whole ones.
    template <class T>
    INLINE void align_to(const Line<T> &line) {
        overhang = u32(u64(line.data + row.at[0] * line.w_stride)) / u32(sizeof(T)) % vector_size;
    }

    /// The first blocks bring their own rows into L2, while the previous kernel ends.
    INLINE bool prefetches_early() const { return leads_block() && flat_row < p.early_rows && p.level <= 0; }
    /// A block that holds its rows loads nothing while it works, so it keeps DRAM busy with a later block's.
    INLINE bool prefetches_ahead() const {
        return leads_block() && p.rows_ahead > 0 && row.at[0] < p.rows[0] - p.rows_ahead;
    }

    /// What the block that is `ahead` rows further on reads of `line`.
    template <class T>
    INLINE void prefetch(const Line<T> &line, int ahead) const {
        if (line.u_stride != 1 || (line.w_stride == 0 && flat_row + ahead > 0)) return;
        const int first_row = row.at[0] + ahead;
        const int rows = line.w_stride == p.columns ? min(int(blockDim.y), p.rows[0] - first_row) : 1;
        const i64 elements = min(i64(rows - 1) * p.columns + length(p.columns), i64(most_prefetched / sizeof(T)));
        prefetch_to_l2(line.data + first_row * line.w_stride + first(), elements * sizeof(T));
    }

    /// Whether this launch computes the reductions of `level`, or for the last level the outputs.
    INLINE bool computes(int level) const { return held || p.level < 0 || p.level == level; }

    INLINE Chunk only_chunk() const { return chunk_from(0); }

    template <class Visit>
    INLINE void for_each_chunk(Visit visit) const {
#pragma unroll 1
        for (int done = 0; done < max(length(covered_columns()), 1); done += vectors * step()) visit(chunk_from(done));
    }

    /// Turns each thread's `total` into the row's, or into this block's part of it if a later launch ends it.
    template <class Fold>
    INLINE void combine(int reduction, int level, typename Fold::Value &total) {
        using Value = typename Fold::Value;
        Value *partials = reinterpret_cast<Value *>(reinterpret_cast<u32 *>(p.partials) +
                                                    (flat_row * reductions + reduction) * p.parts);
        if (!computes(level) && flat_row < p.row_count)
            for (int i = threadIdx.x; i < p.parts; i += blockDim.x) total = Fold::of(total, partials[i]);
        total = fold_lanes<Fold>(total, blockDim.x);
        if (blockDim.x > 32 || in_cluster()) total = fold_warps<Fold>(reduction, total);
        if (ends_at(level) && threadIdx.x == 0 && flat_row < p.row_count) partials[split] = total;
    }

    INLINE bool ends_at(int level) const { return !held && p.level == level; }

    /// Whether this thread writes the outputs that have one value for the row.
    INLINE bool leads_row() const { return threadIdx.x == 0 && split == 0 && flat_row < p.row_count; }

    const RowParams &p;
    Exchange &exchange;
    const int split;
    const i64 flat_row;
    const RowIndex<row_dims> row;

private:
    INLINE bool in_cluster() const { return has_clusters && reductions > 0 && p.splits > 1; }
    static INLINE bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0; }
    static INLINE int warps() { return blockDim.x / 32; }
    static INLINE int step() { return blockDim.x * vector_size; }
    INLINE int first() const { return split * p.split_columns; }
    /// This block's share of a row of `columns`.
    INLINE int length(int columns) const { return min(p.split_columns, columns - first()); }
    INLINE int covered_columns() const {
        return Chunk::peels && p.has_ends ? sylvite::abi::peeled_vectors(p.columns, vector_size) * vector_size
                                          : p.columns;
    }

    INLINE Chunk chunk_from(int done) const {
        if constexpr (Chunk::peels) {
            return peeled_chunk_from(done);
        } else if constexpr (requires { Chunk::block_rows; }) {
            return transposed_chunk_from(done);
        } else {
            int used = 0;
            EACH (v, vectors) used += v * step() < length(p.columns) - done;
            return {first() + done + int(threadIdx.x) * vector_size, step(), first() + length(p.columns), row.at[0], 0,
                    flat_row < p.row_count ? row.at[0] + 1 : 0,      used,   min(int(blockDim.x), 32)};
        }
    }

    /// A row with ends has its vectors rotated by one: its first thread takes the last, and its second the first.
    INLINE Chunk peeled_chunk_from(int done) const {
        const int start = p.has_ends ? first() - vector_size - overhang : first();
        const int last = p.has_ends ? ((overhang + p.columns - 1) & -vector_size) - overhang : p.columns;
        const int before = done + int(threadIdx.x) * vector_size, u = start + before;
        const int room = flat_row < p.row_count ? min(p.split_columns, last - start) - before : 0;
        const int first_u = u <= -vector_size ? last : u;
        return {u, step(), room, row.at[0], first_u, max(-first_u, 0), min(p.columns - first_u, vector_size)};
    }

    /// Threads past the last row repeat it.
    INLINE Chunk transposed_chunk_from(int done) const {
        const int rows = min(p.row_count - (flat_row - threadIdx.y), i64(blockDim.y));
        const int own_row = min(int(threadIdx.y), rows - 1), first_row = row.at[0] - own_row;
        const bool are_neighbours = row_dims == 1 || (first_row >= 0 && first_row <= p.rows[0] - rows);
        const int used = divide_up(length(p.columns) - done, vector_size);
        return {{first() + done, vector_size, first() + length(p.columns), row.at[0], 0, row.at[0] + 1, used, 1},
                are_neighbours ? rows : 0,
                own_row,
                min(p.split_columns, vectors * vector_size)};
    }

    template <class Fold>
    INLINE typename Fold::Value fold_warps(int reduction, typename Fold::Value of_warp) {
        using Value = typename Fold::Value;
        constexpr int words = words_in<Value>();
        auto *slots = reinterpret_cast<Slot<words> *>(exchange.of_warp[reduction]) + threadIdx.y * warps();
        const auto slot = [&](int i, int count) { return i < count ? reinterpret<Value>(slots[i]) : Fold::identity(); };
#if __CUDA_ARCH__ >= 900
        if (in_cluster()) {
            if (reduction == 0) wait_for_cluster();
            if (lane_index() < p.splits)
                EACH (w, words)
                    exchange.arrived[reduction + w].send(
                        reinterpret_cast<u32 *>(slots + split * warps() + threadIdx.x / 32) + w,
                        reinterpret<Words<words>>(of_warp).word[w], lane_index());
            EACH (w, words) exchange.arrived[reduction + w].wait(0);
            Value total = slot(lane_index(), warps() * p.splits);
#pragma unroll 1
            for (int i = lane_index() + 32; i < warps() * p.splits; i += 32)
                total = Fold::of(total, reinterpret<Value>(slots[i]));
            return fold_lanes<Fold>(total, 32);
        }
#endif
        if (lane_index() == 0) slots[threadIdx.x / 32] = reinterpret<Slot<words>>(of_warp);
        __syncthreads();
        return fold_lanes<Fold>(slot(threadIdx.x % most_warps, warps()), most_warps);
    }

    int overhang = 0; // The elements of the first vector that lie before the row.
};

/// The kernel. `Passes` is the printed algorithm.
template <class Walker, class Passes, class Args>
INLINE void run_along(const RowParams &p, const Args &args) {
    __shared__ typename Walker::Exchange exchange;
    Walker walker(p, exchange);
    let_next_kernel_start();
    if (walker.prefetches_early()) Passes::prefetch(args, walker, 0);
    wait_for_previous_kernel();
    Passes::compute(args, walker);
}
