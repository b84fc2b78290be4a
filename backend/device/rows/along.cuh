// Walks with vectors along a row. A block's x is the threads of a row, and its y the rows; the grid's x is the
// blocks that share a row, and its y and z the groups of rows.
#pragma once
#include "rows/vectors.cuh"
#if __CUDA_ARCH__ >= 900
#include "instructions/barriers.cuh"
#endif

constexpr int most_warps = sylvite::abi::most_row_threads / 32, most_in_cluster = 8;
constexpr int most_prefetched = 64 << 10; // Bytes of one line, by one block.

/// Each reduction has its own slots, so none need wait for the last one's readers.
struct RowExchange {
    u32 of_warp[at_least(Schedule::reductions, 1)][most_warps * (Schedule::has_clusters ? most_in_cluster : 1)];
#if __CUDA_ARCH__ >= 900
    Barrier arrived[at_least(Schedule::reductions, 1)];
#endif
};

class RowWalker {
public:
    INLINE RowWalker(const RowParams &p, RowExchange &exchange)
        : p(p), exchange(exchange), split(blockIdx.x), flat_row(i64(group_index(p)) * blockDim.y + threadIdx.y),
          row(p, min(flat_row, p.row_count - 1), 0) {
#if __CUDA_ARCH__ >= 900
        if (!in_cluster()) return;
        if (threadIdx.x < Schedule::reductions) {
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
        if (p.has_ends)
            head = min(int(-u32(u64(line.data + row.at[0] * line.w_stride) / sizeof(T)) % vector_size), p.columns);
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
        const i64 elements = min(i64(rows - 1) * p.columns + length(), i64(most_prefetched / sizeof(T)));
        prefetch_to_l2(line.data + first_row * line.w_stride + first(), elements * sizeof(T));
    }

    /// Whether this launch computes the reductions of `level`, or for the last level the outputs.
    INLINE bool computes(int level) const { return Schedule::held || p.level < 0 || p.level == level; }

    INLINE Chunk only_chunk() const { return chunk_from(0); }

    template <class Visit>
    INLINE void for_each_chunk(Visit visit) const {
#pragma unroll 1
        for (int done = 0; done < max(length(), 1); done += vectors * step()) visit(chunk_from(done));
    }

    /// Turns each thread's `total` into the row's, or into this block's part of it if a later launch ends it.
    template <class Fold>
    INLINE void combine(int reduction, int level, typename Fold::Value &total) {
        using Value = typename Fold::Value;
        Value *partials =
            reinterpret_cast<Value *>(p.partials) + (flat_row * Schedule::reductions + reduction) * p.parts;
        if (!computes(level) && flat_row < p.row_count)
            for (int i = threadIdx.x; i < p.parts; i += blockDim.x) total = Fold::of(total, partials[i]);
        total = fold_lanes<Fold>(total, blockDim.x);
        if (blockDim.x > 32 || in_cluster()) total = fold_warps<Fold>(reduction, total);
        if (ends_at(level) && threadIdx.x == 0 && flat_row < p.row_count) partials[split] = total;
    }

    INLINE bool ends_at(int level) const { return !Schedule::held && p.level == level; }

    /// Whether this thread writes the outputs that have one value for the row.
    INLINE bool leads_row() const { return threadIdx.x == 0 && split == 0 && flat_row < p.row_count; }

    const RowParams &p;
    RowExchange &exchange;
    const int split;
    const i64 flat_row;
    const RowIndex row;

private:
    INLINE bool in_cluster() const { return Schedule::has_clusters && Schedule::reductions > 0 && p.splits > 1; }
    static INLINE bool leads_block() { return threadIdx.x == 0 && threadIdx.y == 0; }
    static INLINE int warps() { return blockDim.x / 32; }
    static INLINE int step() { return blockDim.x * vector_size; }
    INLINE int first() const { return split * p.split_columns; }
    INLINE int length() const { return min(p.split_columns, p.columns - first()); }

    INLINE Chunk chunk_from(int done) const {
        int used = 0;
        EACH (v, vectors) used += v * step() < length() - done;
        const int tail = Schedule::peels ? p.columns - (p.columns - head) % u32(vector_size) : p.columns;
        const int thread = threadIdx.x, start = first() + head;
        Chunk chunk = {start + done + thread * vector_size,
                       step(),
                       start + min(p.split_columns, tail - start),
                       row.at[0],
                       0,
                       flat_row < p.row_count ? row.at[0] + 1 : 0,
                       used,
                       min(int(blockDim.x), 32)};
        place_ends(chunk, done, tail);
        return chunk;
    }

    /// The first threads of the row take one element each, of the head and then of the tail.
    template <class AnyChunk>
    INLINE void place_ends(AnyChunk &chunk, int done, int tail) const {
        if constexpr (Schedule::peels) {
            const int thread = threadIdx.x, column = thread < head ? thread : tail + thread - head;
            chunk.has_ends = p.has_ends && split == 0 && done == 0 && thread < 32;
            if (chunk.has_ends && column < p.columns) chunk.end_u = column;
        }
    }

    template <class Fold>
    INLINE typename Fold::Value fold_warps(int reduction, typename Fold::Value of_warp) {
        using Value = typename Fold::Value;
        u32 *slots = exchange.of_warp[reduction] + threadIdx.y * warps();
        const auto slot = [&](int i, int count) { return i < count ? reinterpret<Value>(slots[i]) : Fold::identity(); };
#if __CUDA_ARCH__ >= 900
        if (in_cluster()) {
            if (reduction == 0) wait_for_cluster();
            if (lane_index() < p.splits)
                exchange.arrived[reduction].send(slots + split * warps() + threadIdx.x / 32, reinterpret<u32>(of_warp),
                                                 lane_index());
            exchange.arrived[reduction].wait(0);
            Value total = slot(lane_index(), warps() * p.splits);
#pragma unroll 1
            for (int i = lane_index() + 32; i < warps() * p.splits; i += 32)
                total = Fold::of(total, reinterpret<Value>(slots[i]));
            return fold_lanes<Fold>(total, 32);
        }
#endif
        if (lane_index() == 0) slots[threadIdx.x / 32] = reinterpret<u32>(of_warp);
        __syncthreads();
        return fold_lanes<Fold>(slot(threadIdx.x % most_warps, warps()), most_warps);
    }

    int head = 0; // The columns before the first vector.
};

INLINE void run_rows(const RowParams &p, const Arguments &args) {
    __shared__ RowExchange exchange;
    RowWalker walker(p, exchange);
    let_next_kernel_start();
    if (walker.prefetches_early()) Algorithm::prefetch(args, walker, 0);
    wait_for_previous_kernel();
    Algorithm::compute(args, walker);
}
