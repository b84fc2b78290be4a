// Copies an operand of any strides and alignment into aligned K-major rows, which every main loop can read.
#pragma once
#include "instructions/grid.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::repack_threads;
using sylvite::abi::repack_tile_bytes;
using sylvite::abi::repack_tile_rows;
using sylvite::abi::RepackJob;
using sylvite::abi::RepackParams;

/// 16 bytes from any address. It reads up to 3 bytes before them and 4 after.
INLINE uint4 load_unaligned(const void *from) {
    const u32 *words = reinterpret_cast<const u32 *>(u64(from) & ~3ull);
    const u32 shift = u64(from) % 4 * 8;
    u32 w[5];
    EACH (i, 5) w[i] = words[i];
    return {__funnelshift_r(w[0], w[1], shift), __funnelshift_r(w[1], w[2], shift), __funnelshift_r(w[2], w[3], shift),
            __funnelshift_r(w[3], w[4], shift)};
}

template <class T>
INLINE void repack_tile(const RepackJob &p) {
    constexpr int per_vector = 16 / sizeof(T), tile_k = repack_tile_bytes / sizeof(T), vectors = tile_k / per_vector;
    constexpr int passes = repack_tile_rows * vectors / repack_threads;
    const int first_k = blockIdx.x % p.k_tiles * tile_k;
    const int first_row = blockIdx.x / p.k_tiles % p.row_tiles * repack_tile_rows;
    const Batch batch = unflatten_batch<max_batch_dims>(blockIdx.x / p.k_tiles / p.row_tiles, p.batch);
    Batch from_batch;
    EACH (d, max_batch_dims) from_batch.at[d] = p.corner.batch[d] + batch.at[d];
    const T *from = batch_data<max_batch_dims, const T>(p.from, from_batch) + p.corner.row * p.from.outer_stride;
    T *to = batch_data<max_batch_dims, T>(p.to, batch);

    // Lanes follow whichever dimension the source has contiguous.
    const bool along_k = p.from.outer_stride != 1 || p.from.inner_stride == 1;
    uint4 loaded[passes];
    int row[passes], k[passes];
    EACH (pass, passes) {
        const int i = pass * repack_threads + threadIdx.x, across = threadIdx.x / repack_tile_rows * passes + pass;
        row[pass] = first_row + (along_k ? i / vectors : i % repack_tile_rows);
        k[pass] = first_k + (along_k ? i % vectors : across) * per_vector;
        if (row[pass] >= p.rows || k[pass] >= p.k) continue;
        const T *source = from + row[pass] * p.from.outer_stride + k[pass] * p.from.inner_stride;
        if (p.from.inner_stride == 1 && k[pass] > 0 && k[pass] + per_vector + 4 <= p.k) {
            loaded[pass] = load_unaligned(source);
        } else {
            T elements[per_vector];
            EACH (e, per_vector) elements[e] = k[pass] + e < p.k ? source[e * p.from.inner_stride] : T(0);
            Packed<sizeof(T), per_vector> packed;
            packed.set(elements);
            loaded[pass] = reinterpret<uint4>(packed);
        }
    }
    EACH (pass, passes)
        if (row[pass] < p.rows && k[pass] < p.k)
            *reinterpret_cast<uint4 *>(to + row[pass] * p.to.outer_stride + k[pass]) = loaded[pass];
}

INLINE void run_repack(const RepackParams &params) {
    const RepackJob &p = params.jobs[blockIdx.y];
    let_next_kernel_start();
    wait_for_previous_kernel();
    if (blockIdx.x >= p.tiles) return;
    if (p.element_bytes == 1) {
        repack_tile<u8>(p);
    } else if (p.element_bytes == 2) {
        repack_tile<u16>(p);
    } else {
        repack_tile<u32>(p);
    }
}
