// The tensor memory accelerator: boxes copied between global and shared memory.
#pragma once
#include "abi/contraction_params.h"
#include "instructions/barriers.cuh"

/// A box's first element, innermost dimension first. Only the first `rank` count.
struct Corner {
    int at[5];
};

// An instruction lists as many coordinates as the map has dimensions. They are always operands 1 to 5.
#define TMA_WITH(coordinates, head, tail, ...)                                                                         \
    asm volatile(head " [%0, {" coordinates "}]" tail ";" ::"l"(&map), "r"(corner.at[0]), "r"(corner.at[1]),           \
                 "r"(corner.at[2]), "r"(corner.at[3]), "r"(corner.at[4]), __VA_ARGS__                                  \
                 : "memory")
#define TMA(opcode, head, tail, ...)                                                                                   \
    if constexpr (rank == 2) TMA_WITH("%1, %2", opcode ".2d" head, tail, __VA_ARGS__);                                 \
    if constexpr (rank == 3) TMA_WITH("%1, %2, %3", opcode ".3d" head, tail, __VA_ARGS__);                             \
    if constexpr (rank == 4) TMA_WITH("%1, %2, %3, %4", opcode ".4d" head, tail, __VA_ARGS__);                         \
    if constexpr (rank == 5) TMA_WITH("%1, %2, %3, %4, %5", opcode ".5d" head, tail, __VA_ARGS__)

/// True in one lane, always the same.
INLINE bool is_elected_lane() {
    u32 elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
    return elected;
}

template <int rank>
INLINE void tma_load(u8 *to, const sylvite::abi::TensorMap &map, Corner corner, Barrier &done, u64 policy) {
    TMA("cp.async.bulk.tensor", ".shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint [%6],", ", [%7], %8",
        "r"(shared_address(to)), "r"(shared_address(&done)), "l"(policy));
}

/// The box, and its completion, reach the same addresses in each of the cluster's `blocks`.
template <int rank>
INLINE void tma_multicast(u8 *to, const sylvite::abi::TensorMap &map, Corner corner, Barrier &done, u64 policy,
                          u16 blocks) {
    TMA("cp.async.bulk.tensor",
        ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint [%6],",
        ", [%7], %8, %9", "r"(shared_address(to)), "r"(shared_address(&done)), "h"(blocks), "l"(policy));
}

template <int rank>
INLINE void tma_prefetch(const sylvite::abi::TensorMap &map, Corner corner, u64 policy) {
    TMA("cp.async.bulk.prefetch.tensor", ".L2.global.L2::cache_hint", ", %6", "l"(policy));
}

template <int rank>
INLINE void tma_store(const sylvite::abi::TensorMap &map, Corner corner, const u8 *from) {
    TMA("cp.async.bulk.tensor", ".global.shared::cta.bulk_group", ", [%6]", "r"(shared_address(from)));
}

INLINE void commit_tma_stores() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but the latest `pending` commits of stores have read their source.
template <int pending>
INLINE void wait_for_tma_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Orders this thread's own reads and writes of shared memory before what TMA later does there.
INLINE void fence_before_tma() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// A thread must do this before it uses a map that a kernel wrote.
INLINE void acquire_map(const sylvite::abi::TensorMap &map) {
    asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(&map) : "memory");
}

INLINE void prefetch_map(const sylvite::abi::TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
