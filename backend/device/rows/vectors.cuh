// The vectors that a thread holds, and the loads and stores that every kind of chunk makes of them.
#pragma once
#include "scalars.cuh"

/// An access whose address is linear: `u` is the axis that vectors lie along, and `w` the one that they don't.
template <class T>
struct Line {
    T *data;
    i64 u_stride, w_stride;
};

template <class T, int size>
using Vector = Packed<sizeof(T), size>;

/// One input's vectors, as they lay in memory.
template <class T, class Chunk>
struct Held {
    Vector<T, Chunk::vector_size> vector[Chunk::vectors];

    INLINE T get(int v, int i) const { return vector[v].template get<T>(i); }
    /// Without this the compiler would keep what a pass worked out for the next, in twice the registers. The assembler
    /// may keep widened values even so, unless each word seems to change, which costs an instruction.
    template <bool saves_registers>
    INLINE void forget_uses() {
        const u32 zero = saves_registers && sizeof(T) < 4 ? threadIdx.z : 0;
        EACH (v, Chunk::vectors)
            EACH (w, vector[v].words) {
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
template <int size, class T>
INLINE Vector<T, size> load_once(const T *from) {
    if constexpr (Vector<T, size>::words != 4) return *reinterpret_cast<const Vector<T, size> *>(from);
    Vector<T, size> loaded;
    u32 *word = loaded.word;
    asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(from)
                 : "memory");
    return loaded;
}

/// An assignment would do, if the compiler did not sometimes split it into words.
template <int size, class T>
INLINE void store_whole(T *to, const Vector<T, size> &values) {
    const u32 *word = values.word;
    if constexpr (Vector<T, size>::words % 4 == 0) {
        EACH (i, (Vector<T, size>::words / 4))
            asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(reinterpret_cast<uint4 *>(to) + i),
                         "r"(word[4 * i]), "r"(word[4 * i + 1]), "r"(word[4 * i + 2]), "r"(word[4 * i + 3])
                         : "memory");
    } else {
        *reinterpret_cast<Vector<T, size> *>(to) = values;
    }
}
