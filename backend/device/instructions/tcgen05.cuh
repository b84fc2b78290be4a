// Blackwell's tensor memory, and the matrix instruction that adds into it. `blocks` is 1, or 2 for a pair.
// Whole warps call each of these. tests/blackwell has a model that takes this file's place on Hopper.
#pragma once
#include "instructions/tma.cuh"

#define FOR_GROUP(head, tail, ...)                                                                                     \
    if constexpr (blocks == 1) asm volatile(head ".cta_group::1" tail : : __VA_ARGS__ : "memory");                     \
    if constexpr (blocks == 2) asm volatile(head ".cta_group::2" tail : : __VA_ARGS__ : "memory")

/// Writes the address to shared memory. An address is its lane times 65536, plus its column.
template <int blocks>
INLINE void allocate_tensor_memory(u32 &address, int columns) {
    FOR_GROUP("tcgen05.alloc", ".sync.aligned.shared::cta.b32 [%0], %1;", "r"(shared_address(&address)), "r"(columns));
    FOR_GROUP("tcgen05.relinquish_alloc_permit", ".sync.aligned;");
}

template <int blocks>
INLINE void free_tensor_memory(u32 address, int columns) {
    FOR_GROUP("tcgen05.dealloc", ".sync.aligned.b32 %0, %1;", "r"(address), "r"(columns));
}

#define TENSOR_MULTIPLY(kind)                                                                                          \
    FOR_GROUP("{.reg .pred keep; setp.ne.b32 keep, %4, 0; tcgen05.mma", ".kind::" kind " [%0], %1, %2, %3, keep;}",    \
              "r"(d), "l"(rows), "l"(columns), "r"(descriptor), "r"(int(keep)))

/// Starts d = rows x columns over 32 bytes of k, plus the old d if `keep`.
template <int blocks, bool is_fp8>
INLINE void tensor_multiply(u32 d, u64 rows, u64 columns, u32 descriptor, bool keep) {
    if (!is_elected_lane()) return;
    if constexpr (is_fp8) {
        TENSOR_MULTIPLY("f8f6f4");
    } else {
        TENSOR_MULTIPLY("f16");
    }
}

/// Arrives on `done`, in each of the blocks, once this warp's multiplies have ended.
template <int blocks>
INLINE void commit_multiplies(Barrier &done) {
    if (!is_elected_lane()) return;
    if constexpr (blocks == 1) {
        FOR_GROUP("tcgen05.commit", ".mbarrier::arrive::one.shared::cluster.b64 [%0];", "r"(shared_address(&done)));
    } else {
        FOR_GROUP("tcgen05.commit", ".mbarrier::arrive::one.shared::cluster.multicast::cluster.b64 [%0], %1;",
                  "r"(shared_address(&done)), "h"(u16(3)));
    }
}

/// Starts to load 16 lanes by 16 columns, laid out as mma.sync's accumulator is. A warp may read only its own 32 lanes.
INLINE void load_tensor_memory(float *to, u32 address) {
    asm volatile("tcgen05.ld.sync.aligned.16x256b.x2.b32 {%0, %1, %2, %3, %4, %5, %6, %7}, [%8];"
                 : "=f"(to[0]), "=f"(to[1]), "=f"(to[2]), "=f"(to[3]), "=f"(to[4]), "=f"(to[5]), "=f"(to[6]),
                   "=f"(to[7])
                 : "r"(address)
                 : "memory");
}

/// `loaded` is all that this thread is loading. The compiler must keep its uses after the wait.
template <int count>
INLINE void wait_for_tensor_loads(float *loaded) {
    asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
    EACH (i, count) asm volatile("" : "+f"(loaded[i])::"memory");
}

/// These order tensor memory's instructions with a barrier: one after waiting for it, and one before arriving.
INLINE void fence_after_waiting() {
    asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory");
}
INLINE void fence_before_arriving() {
    asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory");
}
