// The warp matrix instruction, 16 x 8 by 32 bytes of k, and the asynchronous copies that feed it.
#pragma once
#include "instructions/elements.cuh"
#include "instructions/shared_memory.cuh"

#define MMA(k, row, column)                                                                                            \
    if constexpr (same<Row, row> && same<Column, column>)                                                              \
    asm volatile("mma.sync.aligned.m16n8" k ".row.col.f32." #row "." #column                                           \
                 ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                \
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                      \
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low_k), "r"(high_k))

// On sm_120 only the form with block scales runs FP8 at the full rate. Each scale here is 2^0.
#define SCALED_MMA(row, column)                                                                                        \
    if constexpr (same<Row, row> && same<Column, column>)                                                              \
    asm volatile(                                                                                                      \
        "mma.sync.aligned.kind::mxf8f6f4.block_scale.scale_vec::1X.m16n8k32.row.col.f32." #row "." #column             \
        ".f32.ue8m0 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3}, %10, {0, 0}, %10, {0, 0};"         \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                               \
        : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low_k), "r"(high_k), "r"(0x7f7f7f7f))

#define INTEGER_MMA(row, column, types)                                                                                \
    if constexpr (same<Row, row> && same<Column, column>)                                                              \
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32." types                                                        \
                 ".s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                \
                 : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                                          \
                 : "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "r"(low_k), "r"(high_k))

template <class Row, class Column, bool at_full_rate>
INLINE void mma(float *d, const u32 (&rows)[4], u32 low_k, u32 high_k) {
    MMA("k16", bf16, bf16);
    MMA("k16", f16, f16);
    MMA("k8", tf32, tf32);
    if constexpr (is_integer<Row>) {
        u32 sums[4];
        EACH (i, 4) sums[i] = __float_as_uint(d[i]);
        INTEGER_MMA(i8, i8, "s8.s8");
        INTEGER_MMA(i8, u8, "s8.u8");
        INTEGER_MMA(u8, i8, "u8.s8");
        INTEGER_MMA(u8, u8, "u8.u8");
        EACH (i, 4) d[i] = __uint_as_float(sums[i]);
    } else if constexpr (at_full_rate) {
        SCALED_MMA(e4m3, e4m3);
        SCALED_MMA(e4m3, e5m2);
        SCALED_MMA(e5m2, e4m3);
        SCALED_MMA(e5m2, e5m2);
    } else {
        MMA("k32", e4m3, e4m3);
        MMA("k32", e4m3, e5m2);
        MMA("k32", e5m2, e4m3);
        MMA("k32", e5m2, e5m2);
    }
}

INLINE void copy_async(u8 *to, const u8 *from) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}

/// Reads the first `bytes` of the 16, and fills the rest with zeros.
INLINE void copy_async(u8 *to, const u8 *from, int bytes) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(bytes)
                 : "memory");
}

/// To an address in shared memory.
INLINE void copy_async_or_clear(u32 to, const void *from, bool clears, bool is_wanted) {
    asm volatile("{.reg .pred clears, wanted; setp.ne.b32 clears, %2, 0; setp.ne.b32 wanted, %3, 0;"
                 " @wanted cp.async.cg.shared.global.L2::128B [%0], [%1], 16, clears;}" ::"r"(to),
                 "l"(from), "r"(int(clears)), "r"(int(is_wanted))
                 : "memory");
}

/// Arrives at an mbarrier once this thread's copies have ended.
INLINE void arrive_after_copies(const void *barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
}

INLINE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int pending>
INLINE void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
