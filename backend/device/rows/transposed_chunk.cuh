// A thread's vectors along a strided row, where the block's rows are neighbours in memory and each has one thread.
// The block copies each column's piece to shared memory, and every thread picks its row's elements from there. So
// global loads are whole and aligned whatever the stride is, and no two threads need meet over a total.
#pragma once
#include "abi/row_params.h"
#include "instructions/mma.cuh"
#include "rows/any_chunk.cuh"
#if __CUDA_ARCH__ >= 900
#include "instructions/barriers.cuh"
#endif

template <int size, int count>
struct TransposedChunk;

/// A thread's vectors stay in shared memory until they are used.
template <class T, int size, int count>
struct Held<T, TransposedChunk<size, count>> {
    u32 address, pitch;

    INLINE T get(int v, int i) const {
        return *static_cast<const T *>(__cvta_shared_to_generic(address + (v * size + i) * pitch));
    }
};

template <int size, int count>
struct TransposedChunk : AnyChunk<size, count> {
    using Any = AnyChunk<size, count>;
    using Any::u, Any::u_end, Any::w, Any::load;

    /// The block has `block_rows` neighbouring rows, or 0 if they cross from one outer row to the next.
    int block_rows, own_row;
    int most_columns; // That each line has room for.
    mutable int taken_bytes = 0;

    /// The whole block must call this together.
    template <bool, class T>
    INLINE void load(const Line<T> &line, Held<T, TransposedChunk> &to) const {
        if (!Any::uses(0)) return;
        u8 *tile = dynamic_shared + taken_bytes;
        taken_bytes += most_columns * sylvite::abi::transposed_elements(blockDim.y) * sizeof(T);
        int pitch = blockDim.y * sizeof(T), own = threadIdx.y;
        __syncthreads(); // The last chunk has been read.
        if (line.w_stride == 1 && block_rows > 0) {
            // Each piece lies as far from alignment as it does in global memory, so 16-byte groups overhang both ends.
            const u8 *from = reinterpret_cast<const u8 *>(Any::address(line, 0) - own_row);
            const i64 stride = line.u_stride * i64(sizeof(T));
            tile += u32(u64(from)) % 16;
            pitch += 32 + int(stride & 15);
            own = own_row;
            copy_pieces(tile, pitch, from, stride, block_rows * sizeof(T));
        } else {
#pragma unroll 8
            for (int column = 0; column < columns(); column++)
                reinterpret_cast<T *>(tile + column * pitch)[own] = Any::address(line, 0)[column * line.u_stride];
        }
        to = {hoisted(shared_address(tile)) + own * u32(sizeof(T)), hoisted(pitch)};
    }

private:
    INLINE int columns() const { return min(u_end - u, size * count); }

    /// Reads the aligned 16-byte groups that hold each piece.
    INLINE void copy_pieces(u8 *tile, int pitch, const u8 *from, i64 stride, int bytes) const {
        const int warps = blockDim.y / 32, warp = threadIdx.y / 32, lane = threadIdx.y % 32;
#if __CUDA_ARCH__ >= 900
        __shared__ Barrier arrived;
        if (threadIdx.y == 0) {
            arrived.init(columns());
            publish_barriers();
        }
        __syncthreads();
        for (int column = lane * warps + warp; column < columns(); column += blockDim.y) {
            const int before = u32(u64(from + column * stride)) % 16, whole = (before + bytes + 15) & -16;
            arrived.arrive_expecting(whole);
            asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                             shared_address(tile + column * pitch - before)),
                         "l"(from + column * stride - before), "r"(whole), "r"(shared_address(&arrived))
                         : "memory");
        }
        if (threadIdx.y == 0) {
            arrived.wait(0);
            asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(shared_address(&arrived)) : "memory");
        }
#else
        u32 to = shared_address(tile) + warp * pitch + 16 * lane;
        from += warp * stride + 16 * lane;
#pragma unroll 1
        for (int column = warp; column < columns(); column += warps, to += warps * pitch, from += warps * stride) {
            const int left = bytes + to % 16 - 16 * lane;
            const u8 *group = reinterpret_cast<const u8 *>(u64(from) & -16ll);
            // A warp copies 512 bytes at once, and a piece has at most 2 KB and its overhangs.
            EACH (i, 5)
                if (i < 2 || bytes > 512 * i - 16)
                    copy_async_or_clear((to & -16) + 512 * i, group + 512 * i, false, 512 * i < left);
        }
        commit_copies();
        wait_for_copies<0>();
#endif
        __syncthreads();
    }
};
