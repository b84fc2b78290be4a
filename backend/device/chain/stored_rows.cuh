// One warp's keys or values of a step, which lie in shared memory as they are stored.
#pragma once
#include "chain/row_gatherer.cuh"

template <class Reader, int rows, int tile_size>
class StoredRows {
    using Stored = typename Reader::Stored;
    static constexpr int row_bytes = tile_size * sizeof(Stored), line = row_bytes % 128 == 0 ? 128 : 64;

public:
    using Run = Packed<sizeof(Stored), 8>;
    static constexpr int bytes = rows * row_bytes;

    /// `address` is that of the lane's row, or 0 if that is not live.
    template <class Arguments>
    static INLINE void load(const Arguments &args, u8 *tile, int size, u64 address) {
        const int wanted = size * sizeof(Stored);
        if (!__all_sync(~0u, Reader::stride(args) == 1 && (address | wanted) % 16 == 0))
            return load_elements(tile, size, Reader::stride(args), address);
        constexpr int lanes = line / 16;
        const int byte = lane_index() % lanes * 16;
        EACH (i, rows * lanes / 32) {
            const int row = i * (32 / lanes) + lane_index() / lanes;
            const auto *from = reinterpret_cast<const u8 *>(__shfl_sync(~0u, address, row));
            EACH (part, row_bytes / line)
                copy_async_or_clear(shared_address(tile + place(row, part, byte)), from + part * line + byte,
                                    from == nullptr || part * line + byte >= wanted, true);
        }
    }

    /// Eight columns, from `column` of the block of 64.
    static INLINE Run run_at(const u8 *tile, int row, int block, int column) {
        constexpr int blocks = line / (64 * sizeof(Stored)); // In a line.
        return *reinterpret_cast<const Run *>(
            tile + place(row, block / blocks, (block % blocks * 64 + column) * sizeof(Stored)));
    }

private:
    static INLINE int place(int row, int part, int byte) { return part * rows * line + swizzled<line>(row, byte); }

    static INLINE void load_elements(u8 *tile, int size, i64 stride, u64 address) {
#pragma unroll 1
        for (int row = 0; row < rows; row++) {
            const auto *from = reinterpret_cast<const Stored *>(__shfl_sync(~0u, address, row));
            EACH (i, tile_size / 32) {
                const int column = 32 * i + lane_index(), byte = column * sizeof(Stored);
                *reinterpret_cast<Stored *>(tile + place(row, byte / line, byte % line)) =
                    from && column < size ? from[column * stride] : Stored{};
            }
        }
    }
};
