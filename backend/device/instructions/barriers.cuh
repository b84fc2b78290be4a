// Shared-memory barriers.
#pragma once
#include "instructions/grid.cuh"

/// A barrier in any block of the cluster.
struct RemoteBarrier {
    u32 address;

    INLINE RemoteBarrier after(int barriers) const { return {address + barriers * u32(sizeof(u64))}; }
    INLINE void arrive() const {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address) : "memory");
    }
};

struct Barrier {
    u64 state;

    INLINE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
    }
    INLINE void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }
    INLINE void arrive_expecting(int bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }
    INLINE RemoteBarrier in_block(int rank) const {
        u32 address;
        asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(this)), "r"(rank));
        return {address};
    }
    INLINE void arrive_in(int rank) { in_block(rank).arrive(); }
    /// Writes a word to block `rank`, and counts its bytes on this barrier there.
    INLINE void send(u32 *to, u32 word, int rank) {
        asm volatile("{.reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %3; mapa.shared::cluster.u32 done, %2, %3;"
                     " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [to], %1, [done];}" ::"r"(
                         shared_address(to)),
                     "r"(word), "r"(shared_address(this)), "r"(rank)
                     : "memory");
    }
    INLINE void send(float4 *to, float4 value, int rank) {
        asm volatile(
            "{.reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 done, %1, %2;"
            " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [done];}" ::"r"(
                shared_address(to)),
            "r"(shared_address(this)), "r"(rank), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
            : "memory");
    }
    /// One arrival that stands for what every lane has done.
    INLINE void arrive_as_warp() {
        __syncwarp();
        if (lane_index() == 0) arrive();
    }
    INLINE void wait(u32 parity) {
        asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                     " @!done bra again;}" ::"r"(shared_address(this)),
                     "r"(parity)
                     : "memory");
    }
};

INLINE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
