// The vectors that a thread holds, and what both kinds of `Chunk` do with them.
#pragma once
#include "rows/prelude.cuh"

constexpr int vector_size = Schedule::vector_size, vectors = Schedule::vectors;
/// A row that may start anywhere has one more slot, for a single element of its ragged ends.
constexpr int slots = vectors + (Schedule::peels ? 1 : 0);

template <class T>
using Vector = Packed<sizeof(T), vector_size>;

/// One input's vectors, as they lay in memory.
template <class T>
struct Held {
    Vector<T> vector[slots];

    INLINE T get(int v, int i) const { return vector[v].template get<T>(i); }
    /// Without this the compiler would keep what a pass worked out for the next, in twice the registers. The assembler
    /// may keep widened values even so, unless each word seems to change, which costs an instruction.
    INLINE void forget_uses() {
        const u32 zero = Schedule::saves_registers && sizeof(T) < 4 ? threadIdx.z : 0;
        EACH (v, slots)
            EACH (w, v < vectors ? Vector<T>::words : 1) {
                vector[v].word[w] += zero;
                asm volatile("" : "+r"(vector[v].word[w]));
            }
    }
};

/// To save registers, the assembler would start work on the first vectors before it had asked for the last, and so
/// wait for memory twice. It does not move work above a branch, even one that is never taken.
INLINE void end_loads() {
    asm volatile("{.reg .pred never; setp.ne.u32 never, %0, 0; @never exit;}" ::"r"(threadIdx.z) : "memory");
}

/// For what is read once, so that L1 keeps what every row reads.
template <class T>
INLINE Vector<T> load_once(const T *from) {
    if constexpr (Vector<T>::words != 4) return *reinterpret_cast<const Vector<T> *>(from);
    Vector<T> loaded;
    u32 *word = loaded.word;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(from)
                 : "memory");
    return loaded;
}

/// An assignment would do, if the compiler did not sometimes split it into words.
template <class T>
INLINE void store_whole(T *to, const Vector<T> &values) {
    const u32 *word = values.word;
    if constexpr (Vector<T>::words % 4 == 0) {
        EACH (i, Vector<T>::words / 4)
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<uint4 *>(to) + i),
                         "r"(word[4 * i]), "r"(word[4 * i + 1]), "r"(word[4 * i + 2]), "r"(word[4 * i + 3])
                         : "memory");
    } else {
        *reinterpret_cast<Vector<T> *>(to) = values;
    }
}

/// Reads the aligned words that hold the vector.
template <class T>
INLINE Vector<T> load_by_words(const T *from, bool wanted) {
    constexpr int count = Vector<T>::words;
    const u32 offset = sizeof(T) == 4 ? 0 : u64(from) % 4;
    const u32 *words = reinterpret_cast<const u32 *>(reinterpret_cast<const u8 *>(from) - offset);
    u32 raw[count + 1];
    EACH (w, count + 1) raw[w] = wanted && (w < count || offset > 0) ? words[w] : 0;
    Vector<T> loaded;
    EACH (w, count) loaded.word[w] = __funnelshift_r(raw[w], raw[w + 1], 8 * offset);
    return loaded;
}

/// The fold of the aligned run of `width` columns that holds vector `v`.
template <class Fold, int width, class Chunk>
INLINE typename Fold::Value fold_run(const Chunk &chunk, int v, const typename Fold::Value (&terms)[vector_size]) {
    typename Fold::Value total = Fold::identity();
    chunk.template fold<Fold>(v, terms, total);
    return fold_lanes<Fold>(total, width / vector_size);
}

/// Groups of rows take two dimensions of the grid, since each of those is short. The last few may not exist.
INLINE u32 group_index(const RowParams &p) {
    return (Schedule::held ? 0 : p.first_group) + blockIdx.z * gridDim.y + blockIdx.y;
}

/// A position among the row dimensions.
struct RowIndex {
    int at[max_row_dims];

    /// Dimensions before `first` are left at 0.
    INLINE RowIndex(const RowParams &p, i64 index, int first) : at{} {
        EACH (d, Schedule::row_dims) {
            if (d < first) continue;
            if (d == Schedule::row_dims - 1 || index < p.rows[d]) {
                at[d] = int(index), index = 0;
            } else {
                at[d] = int(index % p.rows[d]), index /= p.rows[d];
            }
        }
    }
};

/// The kernel of a walker whose block takes one group of rows.
template <class Walker, class Algorithm>
INLINE void run_group(const RowParams &p, const Arguments &args) {
    __shared__ typename Walker::Exchange exchange;
    if (group_index(p) >= p.groups) return;
    Walker walker(p, exchange);
    let_next_kernel_start();
    wait_for_previous_kernel();
    Algorithm::compute(args, walker);
}
