// Adds the splits of k that a cluster's blocks hold, while they are still fragments. Each part of the tile belongs to
// one of the blocks. The same warp of each other block sends its part there, into `room`, and the owner adds them in
// the order of their ranks. The threads that hold no accumulator must call `meet_cluster`.
#pragma once
#include "instructions/barriers.cuh"
#include "instructions/elements.cuh"
#include "tile/cluster.cuh"
#include "tile/fragment.cuh"

template <int warps, class Sum>
struct SplitExchange {
    Barrier arrived[warps];

    INLINE void init() {
        EACH (warp, warps) arrived[warp].init(1);
        publish_barriers();
    }

    /// Each warp's rows have an owner. Gives whether that is this block. `width` columns are in use.
    template <class Cluster, int blocks, int size>
    INLINE bool add_by_warp(Cluster cluster, void *room, int warp, bool has_rows, int width,
                            float (&accumulator)[blocks][size]) {
        constexpr int slot_size = blocks * size / 4 * 32;
        const int own = cluster.split(), others = cluster.splits() - 1, owner = warp % cluster.splits();
        float4 *slots = static_cast<float4 *>(room) + warp / cluster.splits() * others * slot_size + lane_index();
        const auto for_each_vector = [&](auto visit) {
            EACH (run, divide_up(size, 16)) {
                if (run * 32 >= width) break;
                EACH (block, blocks)
                    EACH (i, 4)
                        if (const int at = run * 4 + i; at < size / 4)
                            visit((block * size / 4 + at) * 32, accumulator[block] + 4 * at);
            }
        };
        meet_cluster();
        if (!has_rows) return false;
        if (own != owner) {
            for_each_vector([&](int offset, const float *from) {
                send(warp, slots + (own - (own > owner)) * slot_size + offset, from, cluster.peer_in(owner));
            });
            return false;
        }
        int vectors = 0;
        for_each_vector([&](int, const float *) { vectors++; });
        receive(warp, others * vectors);
#pragma unroll 1
        for (int other = 0; other < others; other++)
            for_each_vector([&](int offset, float *to) { add(to, slots[other * slot_size + offset]); });
        return true;
    }

    /// Each block owns a run of the first `width` columns, in whole sixteens. Gives this block's.
    template <class Cluster, int blocks, int size>
    INLINE ColumnRange add_by_columns(Cluster cluster, void *room, int warp, int width,
                                      float (&accumulator)[blocks][size]) {
        constexpr int per_sixteen = blocks * 2 * 32;
        const int own = cluster.split(), others = cluster.splits() - 1;
        const int share = divide_up(max(width, 1), 16 * cluster.splits()), slot_size = share * per_sixteen;
        const ColumnRange range = {own * share * 16, min((own + 1) * share * 16, width)};
        float4 *slots = static_cast<float4 *>(room) + warp * others * slot_size + lane_index();
        const auto for_each_vector = [&](int sixteen, auto visit) {
            EACH (block, blocks)
                EACH (i, 2) visit((block * 2 + i) * 32, accumulator[block] + 8 * sixteen + 4 * i);
        };
        meet_cluster();
        int owner = 0, in_share = 0;
        EACH (sixteen, size / 8) {
            if (sixteen * 16 >= width) break;
            float4 *slot = slots + (own - (own > owner)) * slot_size + in_share * per_sixteen;
            if (owner != own)
                for_each_vector(sixteen, [&](int offset, const float *from) {
                    send(warp, slot + offset, from, cluster.peer_in(owner));
                });
            owner += in_share + 1 == share;
            in_share = in_share + 1 == share ? 0 : in_share + 1;
        }
        if (range.begin >= range.end) return {0, 0};
        receive(warp, others * divide_up(range.end - range.begin, 16) * blocks * 2);
#pragma unroll 1
        for (int other = 0; other < others; other++) {
            const float4 *slot = slots + (other - own) * slot_size;
            EACH (sixteen, size / 8)
                if (range.holds(sixteen * 16))
                    for_each_vector(sixteen,
                                    [&](int offset, float *to) { add(to, slot[sixteen * per_sixteen + offset]); });
        }
        return range;
    }

private:
    // A vector is a lane's part of 8 columns.

    INLINE void send(int warp, float4 *to, const float *from, int rank) {
        arrived[warp].send(to, {from[0], from[1], from[2], from[3]}, rank);
    }

    INLINE void receive(int warp, int vectors) {
        if (lane_index() == 0) arrived[warp].arrive_expecting(vectors * 32 * sizeof(float4));
        arrived[warp].wait(0);
    }

    static INLINE void add(float *to, float4 more) {
        const float parts[] = {more.x, more.y, more.z, more.w};
        EACH (i, 4) to[i] = add_sums<Sum>(to[i], parts[i]);
    }
};
