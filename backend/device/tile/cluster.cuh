// A block's place in its cluster. The grid's x counts the blocks that share tiles, and its z those that split k.
#pragma once
#include "tile/coordinates.cuh"

using sylvite::abi::ClusterParams;

struct ClusterShape {
    int m = 1, n = 1;
    bool may_shrink = false; // A launch may take fewer blocks along either side.
    bool splits_k = false;
};

template <ClusterShape shape>
struct BlockCluster {
    static constexpr int most_blocks = shape.m * shape.n;
    static constexpr bool may_shrink = shape.may_shrink;
    const ClusterParams &p;

    /// The blocks that need the same tile of the operand along `axis`.
    static constexpr int most_sharers(Axis axis) { return axis == Axis::m ? shape.n : shape.m; }
    INLINE int sharers(Axis axis) const { return axis == Axis::m ? along_n() : along_m(); }
    INLINE int rank_among_sharers(Axis axis) const { return axis == Axis::m ? rank_n() : rank_m(); }
    INLINE u16 sharer_mask(Axis axis) const {
        u32 mask = 0;
        EACH (i, most_sharers(axis))
            if (i < sharers(axis)) mask |= 1 << (axis == Axis::n ? i + rank_n() * along_m() : rank_m() + i * along_m());
        return mask << first_sharer();
    }

    INLINE int along_m() const { return 1 << log2_m(); }
    INLINE int along_n() const { return 1 << log2_n(); }
    INLINE int rank_m() const { return blockIdx.x & (along_m() - 1); }
    INLINE int rank_n() const { return rank() >> log2_m(); }

    // These count only the blocks of one split.
    INLINE int blocks() const { return 1 << log2_blocks(); }
    INLINE int rank() const { return blockIdx.x & (blocks() - 1); }
    INLINE int index_in_grid() const { return blockIdx.x >> log2_blocks(); }
    INLINE int count_in_grid() const { return gridDim.x >> log2_blocks(); }

    INLINE bool splits_k() const { return shape.splits_k && p.splits > 1; }
    INLINE int splits() const { return p.splits; }
    INLINE int split() const { return shape.splits_k ? blockIdx.z : 0; }
    /// Ranks in the whole cluster: of this split's first block, and of the block that has this tile in another split.
    INLINE int first_sharer() const { return split() * blocks(); }
    INLINE int peer_in(int split) const { return split * blocks() + rank(); }

private:
    static constexpr int log2(int size) { return size == 1 ? 0 : 1 + log2(size / 2); }
    static constexpr int fixed_log2_m = log2(shape.m), fixed_log2_n = log2(shape.n);

    INLINE int log2_m() const { return may_shrink && shape.m > 1 ? p.log2_m : fixed_log2_m; }
    INLINE int log2_n() const { return may_shrink && shape.n > 1 ? p.log2_n : fixed_log2_n; }
    INLINE int log2_blocks() const { return log2_m() + log2_n(); }
};
