// Addresses in shared memory, and the swizzle that spreads a tile's rows over the banks.
#pragma once
#include "scalars.cuh"

extern __shared__ __align__(1024) u8 dynamic_shared[];

INLINE u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

/// A value that every lane has. Without the shuffle, inner loops would work it out again and again.
INLINE u32 hoisted(u32 value) {
    return __shfl_sync(~0u, value, 0);
}

/// The block's dynamic shared memory.
template <class Layout>
INLINE Layout &shared_memory_as() {
    const u32 address = hoisted(shared_address(dynamic_shared));
    return *static_cast<Layout *>(__builtin_assume_aligned(__cvta_shared_to_generic(address), 1024));
}

INLINE int lane_index() {
    return threadIdx.x % 32;
}

/// The shuffle tells the compiler that the value is uniform.
INLINE int warp_index() {
    return __shfl_sync(~0u, threadIdx.x / 32, 0);
}

/// Where a byte of a row lies. For rows of 32, 64 and 128 bytes this is TMA's swizzle.
template <int row_bytes>
INLINE int swizzled(int row, int byte) {
    constexpr int chunks = at_most(row_bytes / 16, 8);
    return row * row_bytes + (byte ^ ((row & 7) / (8 / chunks) * 16));
}

/// Lanes 8i to 8i + 7 name the rows of matrix i.
template <bool transposed>
INLINE void load_matrices(u32 (&to)[4], const u8 *row) {
    if constexpr (transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(shared_address(row))
                     : "memory");
    }
}

template <bool transposed>
INLINE void store_matrices(u8 *row, const u32 *from) {
    if constexpr (transposed) {
        asm volatile(
            "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
            "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
            : "memory");
    } else {
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(row)),
                     "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3])
                     : "memory");
    }
}

/// A 16 x 16 matrix fragment of `Wide` values, from a K-major tile of FP8 codes.
template <class Wide, class Fp8, int row_bytes>
INLINE void load_widened(u32 (&to)[4], const u8 *tile, int first_row, int first_k) {
    // The swizzle is the same for all four, and for any `first_row`, which the compiler does not see by itself.
    const u8 *first =
        tile + first_row * row_bytes + swizzled<row_bytes>(lane_index() / 4, first_k + lane_index() % 4 * 2);
    EACH (i, 4)
        to[i] = widen_pair<Wide, Fp8>(*reinterpret_cast<const u16 *>(first + i % 2 * 8 * row_bytes + i / 2 * 8));
}
