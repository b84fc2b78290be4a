// The reductions that row kernels have, and their folds over the lanes of a warp.
#pragma once
#include "maths.cuh"

template <class T>
struct Sum {
    using Value = T;
    static INLINE T identity() { return 0; }
    static INLINE T of(T a, T b) { return a + b; }
};

template <class T>
struct Maximum {
    using Value = T;
    static INLINE T identity() {
        return same<T, float> ? T(__int_as_float(0xff800000)) : T(-1) < 0 ? T(1 << 31) : T(0);
    }
    static INLINE T of(T a, T b) { return maximum(a, b); }
};

template <class T>
struct Minimum {
    using Value = T;
    static INLINE T identity() {
        return same<T, float> ? T(__int_as_float(0x7f800000)) : T(-1) < 0 ? T(0x7fffffff) : T(-1);
    }
    static INLINE T of(T a, T b) { return minimum(a, b); }
};

template <class Value>
constexpr int words_in() {
    return sizeof(Value) / sizeof(u32);
}

template <int count>
struct Words {
    u32 word[count];
};

/// Room in shared memory for any total of up to this many words.
template <int words>
using Slot = Either<words == 1, u32, Words<words>>;

/// Puts a total in a slot that may be larger, or takes it out.
template <class To, class From>
INLINE To copy_as(From from) {
    To to;
    memcpy(&to, &from, at_most(sizeof(To), sizeof(From)));
    return to;
}

/// Applies a shuffle to a number, or to each word of a struct.
template <class Value, class Shuffle>
INLINE Value shuffled(Value value, Shuffle shuffle) {
    if constexpr (words_in<Value>() == 1) {
        return shuffle(value);
    } else {
        auto words = reinterpret<Words<words_in<Value>()>>(value);
        EACH (w, words_in<Value>()) words.word[w] = shuffle(words.word[w]);
        return reinterpret<Value>(words);
    }
}

/// Folds aligned groups of `lanes` lanes, a power of two. Every lane of a group gets the same bits.
/// redux.sync would be shorter, but where CUDA 13.0's assembler predicates it, it may take the wrong predicate.
template <class Fold>
INLINE typename Fold::Value fold_lanes(typename Fold::Value value, int lanes) {
    const auto fold_bit = [&](int bit) {
        value = Fold::of(value, shuffled(value, [&](auto word) { return __shfl_xor_sync(~0u, word, 1 << bit); }));
    };
    if (lanes < 32) {
        EACH (bit, 4)
            if (1 << bit < lanes) fold_bit(bit);
    } else {
        EACH (bit, 5) fold_bit(bit);
    }
    if constexpr (requires { Fold::rounds_by_order; })
        value = shuffled(value, [&](u32 word) { return __shfl_sync(~0u, word, 0, min(lanes, 32)); });
    return value;
}

/// The fold of the aligned run of `width` columns that holds vector `v`.
template <class Fold, int width, class Chunk>
INLINE typename Fold::Value fold_run(const Chunk &chunk, int v,
                                     const typename Fold::Value (&terms)[Chunk::vector_size]) {
    typename Fold::Value total = Fold::identity();
    chunk.template fold<Fold>(v, terms, total);
    return fold_lanes<Fold>(total, width / Chunk::vector_size);
}
