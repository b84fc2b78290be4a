// Loads what a formula reads along the keys, such as a bias, for one row of a step's scores.
#pragma once
#include "scalars.cuh"

/// `key` has pairs of neighbours, at constant distances. Elements past the last key are zeros.
template <class T, int size>
INLINE void load_along_keys(const T *first, i64 stride, int keys, const int (&key)[size], T (&to)[size]) {
    struct alignas(2 * sizeof(T)) Pair {
        T low, high;
    };
    const T *from = first + key[0] * stride;
    if (stride == 1 && key[size - 1] < keys && u64(from) % sizeof(Pair) == 0) {
        EACH (i, size / 2) {
            const Pair pair = *reinterpret_cast<const Pair *>(from + (key[2 * i] - key[0]));
            to[2 * i] = pair.low;
            to[2 * i + 1] = pair.high;
        }
        return;
    }
    const int room = keys - key[0];
    EACH (i, size) {
        to[i] = key[i] - key[0] < room ? *from : T{};
        if (i + 1 < size) from += (key[i + 1] - key[i]) * stride;
        asm volatile("" : "+l"(from)); // Otherwise every address would be worked out first, and spill.
        __builtin_assume(__isGlobal(from));
    }
}
