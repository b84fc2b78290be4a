// What a printed loop nest calls: vector accesses, atomics and warp shuffles.
#pragma once
#include "instructions/grid.cuh"
#include "maths.cuh"

template <class T, int lanes>
struct alignas(at_most(sizeof(T) * lanes, 16)) Lanes {
    T lane[lanes];
};

// Callers' buffers may have any alignment, so it is tested where it is used.

template <class T, int lanes>
INLINE void load_vector(T (&to)[lanes], const T *from) {
    if (u64(from) % alignof(Lanes<T, lanes>) == 0) {
        const Lanes<T, lanes> loaded = *reinterpret_cast<const Lanes<T, lanes> *>(from);
        EACH (i, lanes) to[i] = loaded.lane[i];
    } else {
        EACH (i, lanes) to[i] = from[i];
    }
}

template <class T, int lanes>
INLINE void store_vector(T *to, const T (&from)[lanes]) {
    if (u64(to) % alignof(Lanes<T, lanes>) == 0) {
        Lanes<T, lanes> stored;
        EACH (i, lanes) stored.lane[i] = from[i];
        *reinterpret_cast<Lanes<T, lanes> *>(to) = stored;
    } else {
        EACH (i, lanes) to[i] = from[i];
    }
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
