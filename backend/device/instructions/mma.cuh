// The warp matrix instruction, 16 x 8 by 32 bytes of k, and the asynchronous copies that feed it.
#pragma once
#include "instructions/shared_memory.cuh"

#define MMA(k, row, column)                                                                                            \
    if constexpr (same<Row, row> && same<Column, column>)                                                              \
    asm volatile("mma.sync.aligned.m16n8" k ".row.col.f32." #row "." #column                                           \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                          \
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low_k), "r"(high_k))

template <class Row, class Column>
INLINE void mma(float *sums, const u32 (&rows)[4], u32 low_k, u32 high_k) {
    MMA("k16", bf16, bf16);
    MMA("k16", f16, f16);
    MMA("k32", e4m3, e4m3);
    MMA("k32", e4m3, e5m2);
    MMA("k32", e5m2, e4m3);
    MMA("k32", e5m2, e5m2);
}

/// Reads the first `bytes` of the 16, and fills the rest with zeros.
INLINE void copy_async(u8 *to, const u8 *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(bytes)
                 : "memory");
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int pending>
INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
