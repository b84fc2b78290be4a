// Clears what an operand's tile holds of k outside the part that is summed. Both operands need it, since either may
// hold NaN there.
#pragma once
#include "instructions/shared_memory.cuh"
#include "tile/coordinates.cuh"

/// The tile has `bytes` in all. If it is transposed, they are boxes of one line of `line_bytes` for each k.
template <class Tile, class Format, int line_bytes, int threads>
INLINE void trim_tile(u8 *tile, int bytes, KSpan summed) {
    const u32 thread = threadIdx.x % threads;
    if constexpr (Format::transposed) {
#pragma unroll 4
        for (u32 at = thread * 16; at < bytes; at += threads * 16) {
            const int k = at / line_bytes % Tile::k;
            if (k < summed.begin || k >= summed.end) *reinterpret_cast<uint4 *>(tile + at) = {};
        }
    } else {
        constexpr int row_vectors = Tile::row_bytes / 16;
        const int first = thread % row_vectors * 16;
        const auto bytes_below = [](int count) { return __funnelshift_lc(~0u, 0, 8 * min(max(count, 0), 4)); };
        u32 kept[4];
        EACH (i, 4)
            kept[i] = bytes_below(summed.end * Tile::element_bytes - first - 4 * i) &
                      ~bytes_below(summed.begin * Tile::element_bytes - first - 4 * i);
        if ((kept[0] & kept[3]) == ~0u) return;
#pragma unroll 1
        for (int row = thread / row_vectors; row * Tile::row_bytes < bytes; row += threads / row_vectors) {
            uint4 &vector = *reinterpret_cast<uint4 *>(tile + swizzled<Tile::row_bytes>(row, first));
            vector = {vector.x & kept[0], vector.y & kept[1], vector.z & kept[2], vector.w & kept[3]};
        }
    }
}
