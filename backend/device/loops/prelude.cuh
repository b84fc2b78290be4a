// What a printed loop nest calls: its start, vector accesses, division, atomics and warp shuffles.
#pragma once
#include "instructions/grid.cuh"
#include "maths.cuh"

/// The buffers that a kernel never writes. The assembler may move their loads ahead of stores, if they are read-only
/// ones. The compiler emits those only through a `const __restrict__` parameter of the kernel itself, so the kernel
/// has one that is null, and each address is an offset from it. `__ldg()` is volatile, so its repeats would not merge.
struct ReadOnlyMemory {
    const u8 *null;

    template <class T>
    INLINE const T *at(i64 address) const {
        return reinterpret_cast<const T *>(null + address);
    }
};

/// A read-only load could also move above the wait, so every address depends on a value that is read after it.
/// Waiting blocks made chains of loop nests up to 20% slower. So only a small grid lets the next kernel in early, and
/// only if it ends a pipeline, or its blocks are large.
template <bool writes_output>
INLINE ReadOnlyMemory follow_previous_kernel(const u8 *null, [[maybe_unused]] u32 zero) {
    wait_for_previous_kernel();
#if __CUDA_ARCH__ >= 900
    constexpr u32 small_grid = 256, large_block_bytes = 64 << 10;
    u32 shared_bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(shared_bytes));
    if ((writes_output || shared_bytes >= large_block_bytes) && u64(gridDim.x) * gridDim.y * gridDim.z <= small_grid)
        let_next_kernel_start();
    u32 cycles;
    asm volatile("mov.u32 %0, %%clock;" : "=r"(cycles)::"memory");
    null += cycles & zero;
#endif
    return {null};
}

template <class T, int lanes>
struct alignas(at_most(sizeof(T) * lanes, 16)) Lanes {
    T lane[lanes];
};

template <class T, int lanes>
INLINE void load_vector(T (&to)[lanes], const T *aligned) {
    const Lanes<T, lanes> loaded = *reinterpret_cast<const Lanes<T, lanes> *>(aligned);
    EACH (i, lanes) to[i] = loaded.lane[i];
}

template <class T, int lanes>
INLINE void store_vector(T *aligned, const T (&from)[lanes]) {
    Lanes<T, lanes> stored;
    EACH (i, lanes) stored.lane[i] = from[i];
    *reinterpret_cast<Lanes<T, lanes> *>(aligned) = stored;
}

// For a positive divisor. The complement of a negative number divides as an unsigned one, with nothing to correct.

INLINE i32 floored_quotient(i32 a, u32 divisor) {
    const i32 sign = a >> 31;
    return i32(u32(a ^ sign) / divisor) ^ sign;
}

INLINE i32 floored_remainder(i32 a, u32 divisor) {
    return i32(u32(a) - u32(floored_quotient(a, divisor)) * divisor);
}

/// Replaces `*at` with `update(*at)`. A small element is updated within the word that holds it.
template <class T, class Update>
INLINE void atomic_update(T *at, Update update) {
    if (__isLocal(at)) {
        *at = update(*at);
        return;
    }
    using Word = Bits<at_least(sizeof(T), 4)>;
    const int offset = u64(at) % sizeof(Word);
    Word *word = reinterpret_cast<Word *>(reinterpret_cast<u8 *>(at) - offset);
    const Word mask = Word(Bits<sizeof(T)>(-1)) << 8 * offset;
    for (Word seen = *word, expected = ~seen; seen != expected;) {
        expected = seen;
        const T updated = update(reinterpret<T>(Bits<sizeof(T)>(expected >> 8 * offset)));
        seen =
            atomicCAS(word, expected, (expected & ~mask) | Word(reinterpret<Bits<sizeof(T)>>(updated)) << 8 * offset);
    }
}

template <class T, class Term>
INLINE void atomic_add(T *at, Term term) {
    using Native = Either<same<T, i64>, u64, T>;
    if (__isLocal(at)) {
        *at += term;
    } else {
        atomicAdd(reinterpret_cast<Native *>(at), Native(term));
    }
}

#define SHUFFLE(mode)                                                                                                  \
    template <class T>                                                                                                 \
    INLINE T shuffle_##mode(u32 members, T value, int lane, int segments) {                                            \
        u32 bits = reinterpret<u32>(value);                                                                            \
        asm volatile("shfl.sync." #mode ".b32 %0, %0, %1, %2, %3;"                                                     \
                     : "+r"(bits)                                                                                      \
                     : "r"(lane), "r"(segments), "r"(members));                                                        \
        return reinterpret<T>(bits);                                                                                   \
    }
SHUFFLE(idx)
SHUFFLE(up)
SHUFFLE(down)
