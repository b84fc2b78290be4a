// Walks short rows that lie end to end. A block copies its rows to shared memory as one piece, so that global accesses
// are whole and aligned however few lanes a row has. With one or two lanes, a row's fixed costs are paid only that
// often. A block's x is the lanes of a row, and its y the rows. The grid's y and z are the groups of rows.
#pragma once
#include "instructions/mma.cuh"
#include "rows/folds.cuh"
#include "rows/groups.cuh"
#include "rows/staged_chunk.cuh"
#if __CUDA_ARCH__ >= 900
#include "instructions/barriers.cuh"
#endif

template <class Chunk, int row_dims>
class StagedWalker {
public:
    static constexpr int vector_size = Chunk::vector_size, threads = sylvite::abi::staged_block_threads;

    struct Exchange {
#if __CUDA_ARCH__ >= 900
        Barrier arrived;
#endif
    };

    INLINE StagedWalker(const RowParams &p, Exchange &exchange)
        : p(p), exchange(exchange), first_row(i64(group_index(0)) * blockDim.y),
          rows(min(p.row_count - first_row, i64(blockDim.y))), own_row(min(int(threadIdx.y), rows - 1)),
          row(p, first_row + own_row, 0) {
#if __CUDA_ARCH__ >= 900
        if (!copies()) return;
        exchange.arrived.init(1);
        publish_barriers();
#endif
    }

    /// Makes vectors start where `line` is aligned.
    template <class T>
    INLINE void align_to(const Line<T> &line) {
        overhang = (u32(u64(piece_of(line))) / u32(sizeof(T)) + row_start()) % vector_size;
    }

    /// Takes room for the block's rows of `line`.
    template <class T>
    INLINE Staged<T> stage(const Line<T> &line) {
        u8 *room = dynamic_shared + taken_bytes;
        taken_bytes += sylvite::abi::staged_elements(blockDim.y, p.columns) * sizeof(T);
        return {reinterpret_cast<T *>(room + misalignment(line))};
    }

    /// Reads the aligned 16-byte groups that hold the rows.
    template <class T>
    INLINE void copy_in(const Line<T> &line, Staged<T> staged) const {
        if (!copies()) return;
        const u8 *from = reinterpret_cast<const u8 *>(piece_of(line)) - misalignment(line);
        u8 *to = reinterpret_cast<u8 *>(staged.data) - misalignment(line);
        const int bytes = (misalignment(line) + elements() * int(sizeof(T)) + 15) & -16;
#if __CUDA_ARCH__ >= 900
        asm volatile("mbarrier.expect_tx.shared::cta.b64 [%3], %2;"
                     " cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(to)),
                     "l"(from), "r"(bytes), "r"(shared_address(&exchange.arrived))
                     : "memory");
#else
        for (int at = 16 * thread(); at < bytes; at += 16 * threads) copy_async(to + at, from + at);
#endif
    }

    INLINE void wait_for_rows() const {
#if __CUDA_ARCH__ >= 900
        if (copies()) {
            exchange.arrived.arrive();
            exchange.arrived.wait(0);
        }
#else
        commit_copies();
        wait_for_copies<0>();
#endif
        __syncthreads();
    }

    template <class T>
    INLINE void copy_out(const Line<T> &line, Staged<T> staged) const {
        constexpr int group = 16 / sizeof(T);
        T *to = piece_of(line);
        const int first = min(-misalignment(line) / int(sizeof(T)) & (group - 1), elements());
        const int last = first + ((elements() - first) & -group);
        __syncthreads();
#pragma unroll 2
        for (int at = first + group * thread(); at < last; at += group * threads)
            store_whole<group>(to + at, *reinterpret_cast<const Vector<T, group> *>(staged.data + at));
        if (thread() < first) to[thread()] = staged.data[thread()];
        if (last + thread() < elements()) to[last + thread()] = staged.data[last + thread()];
    }

    static INLINE bool computes(int) { return true; }
    static INLINE bool ends_at(int) { return false; }

    /// A row with ends has its vectors rotated by one, so that all lanes take those two first, and together.
    template <class Visit>
    INLINE void for_each_chunk(Visit visit) const {
        const int count = threadIdx.y < rows ? (overhang + p.columns + vector_size - 1) / u32(vector_size) : 0;
        const int ends = p.has_ends ? max(int(blockDim.x), 2) : 0, shift = p.has_ends ? vector_size + overhang : 0;
        int turn = threadIdx.x;
#pragma unroll 1
        for (; turn < min(ends, count); turn += blockDim.x) {
            const int u = (turn == 0 ? count : turn) * vector_size - shift;
            visit(Chunk(row.at[0], row_start(), u, max(-u, 0), min(p.columns - u, vector_size), true));
        }
#pragma unroll 1
        for (int u = turn * vector_size - shift; u < count * vector_size - shift; u += blockDim.x * vector_size)
            visit(Chunk(row.at[0], row_start(), u, 0, vector_size, false));
    }

    template <class Fold>
    INLINE void combine(int, int, typename Fold::Value &total) const {
        if (blockDim.x > 1) total = fold_lanes<Fold>(total, blockDim.x);
    }

    INLINE bool leads_row() const { return threadIdx.x == 0 && threadIdx.y < rows; }

    const RowParams &p;
    Exchange &exchange;
    const i64 first_row;
    const int rows, own_row; // Of the block. Threads past the last row repeat it.
    const RowIndex<row_dims> row;

private:
    static INLINE int thread() { return threadIdx.y * blockDim.x + threadIdx.x; }
    /// From Hopper on, one instruction of one thread copies a whole piece.
    static INLINE bool copies() { return __CUDA_ARCH__ < 900 || thread() == 0; }
    INLINE int elements() const { return rows * p.columns; }
    INLINE int row_start() const { return own_row * p.columns; }

    template <class T>
    INLINE T *piece_of(const Line<T> &line) const {
        return line.data + first_row * p.columns;
    }
    template <class T>
    INLINE int misalignment(const Line<T> &line) const {
        return u32(u64(piece_of(line))) % 16;
    }

    int overhang = 0; // The elements of the row's first vector that lie before it.
    int taken_bytes = 0;
};
