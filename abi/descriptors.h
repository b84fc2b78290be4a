// The descriptors of wgmma and tcgen05.mma. Device code includes this, and so do the tests of its values.
#pragma once

namespace sylvite::abi {

/// A tile of 128-byte swizzled rows in shared memory. A transposed tile is a run of 64 x 64 boxes.
constexpr unsigned long long wgmma_tile_descriptor(unsigned address, bool transposed) {
    constexpr unsigned long long stride_bytes = 1024, swizzle_128 = 2;
    const unsigned long long leading_bytes = transposed ? 8192 : 16;
    return (address & 0x3ffff) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 | swizzle_128 << 61;
}

constexpr unsigned long long tcgen05_tile_descriptor(unsigned address, bool transposed) {
    constexpr unsigned long long version = 1;
    return wgmma_tile_descriptor(address, transposed) | version << 46;
}

/// What to add to either for each 32 bytes of k.
constexpr unsigned long long slice_step(bool transposed) {
    return (transposed ? 2048 : 32) >> 4;
}

struct MultiplyOperand {
    bool is_second_format; // BF16 and not FP16, or e5m2 and not e4m3.
    bool transposed;
};

/// tcgen05's, for FP32 sums. A pair's `rows` count both blocks'.
constexpr unsigned multiply_descriptor(unsigned rows, unsigned columns, MultiplyOperand a, MultiplyOperand b) {
    const auto bit = [](bool is_set, int place) { return is_set ? 1U << place : 0U; };
    return bit(true, 4) | bit(a.is_second_format, 7) | bit(b.is_second_format, 10) | bit(a.transposed, 15) |
           bit(b.transposed, 16) | columns / 8 << 17 | rows / 16 << 24;
}

} // namespace sylvite::abi
