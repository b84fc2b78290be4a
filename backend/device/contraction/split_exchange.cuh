// Adds the splits of k that a cluster's blocks hold, with the sums still in fragments. Each warp's rows belong to one
// of the blocks, and the same warp of each other block sends its sums there, in the stages' place.
#pragma once
#include "contraction/tiles.cuh"
#include "instructions/barriers.cuh"

template <int warps, int sums_per_thread>
struct SplitExchange {
    Barrier arrived[warps];

    INLINE void init() {
        EACH (warp, warps) arrived[warp].init(1);
        publish_barriers();
    }

    /// Returns whether this warp now has the totals. The threads that hold no sums must call `meet_cluster`.
    INLINE bool add(const ContractionParams &p, void *stages, int warp, bool has_rows, float *sums) {
        const int own = blockIdx.z, others = p.cluster_splits - 1, owner = warp % p.cluster_splits;
        float4 *slots = static_cast<float4 *>(stages) + warp / p.cluster_splits * others * slot_size + lane_index();
        meet_cluster();
        if (!has_rows) return false;
        if (own != owner) {
            const int rank = owner * cluster_blocks + blockIdx.x % cluster_blocks;
            for_each_vector(p, [&](int i) {
                arrived[warp].send(slots + (own - (own > owner)) * slot_size + i * 32,
                                   {sums[4 * i], sums[4 * i + 1], sums[4 * i + 2], sums[4 * i + 3]}, rank);
            });
            return false;
        }
        int vectors = 0;
        for_each_vector(p, [&](int) { vectors++; });
        if (lane_index() == 0) arrived[warp].arrive_expecting(others * vectors * 32 * sizeof(float4));
        arrived[warp].wait(0);
#pragma unroll 1
        for (int other = 0; other < others; other++) {
            for_each_vector(p, [&](int i) {
                const float4 more = slots[other * slot_size + i * 32];
                sums[4 * i] += more.x, sums[4 * i + 1] += more.y, sums[4 * i + 2] += more.z, sums[4 * i + 3] += more.w;
            });
        }
        return true;
    }

private:
    static constexpr int slot_size = sums_per_thread / 4 * 32;

    /// A vector is 8 columns. Runs of 32 that lie past the tile's width are left out.
    template <class Visit>
    static INLINE void for_each_vector(const ContractionParams &p, Visit visit) {
        constexpr int per_block = Schedule::tile_n / 8;
        EACH (run, divide_up(per_block, 4)) {
            if (narrows && run * 32 >= tile_width(p)) break;
            EACH (block, sums_per_thread / 4 / per_block)
                EACH (i, 4)
                    if (run * 4 + i < per_block) visit(block * per_block + run * 4 + i);
        }
    }
};
