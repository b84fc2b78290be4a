// Hopper's warpgroup matrix instruction: 64 rows by the tile's columns by 32 bytes of k.
//
// Inline PTX can't expand a register list, so the generated file defines WGMMA_SHAPE (as "m64nN"), WGMMA_SUMS (the
// list), WGMMA_SUM_OPERANDS(d) and WGMMA_IN0 to WGMMA_IN6, the names of the operands that follow the list.
#pragma once
#include "instructions/shared_memory.cuh"

/// Describes a tile of 128-byte swizzled rows. A transposed tile is a run of 64 x 64 boxes.
template <bool transposed>
struct WgmmaTile {
    u64 descriptor;

    INLINE explicit WgmmaTile(const u8 *tile) {
        constexpr u64 leading_bytes = transposed ? 8192 : 16, stride_bytes = 1024, swizzle_128 = 1;
        descriptor = (shared_address(tile) & 0x3ffff) >> 4 | leading_bytes >> 4 << 16 | stride_bytes >> 4 << 32 |
                     swizzle_128 << 62;
    }
    /// The part that one instruction reads: `block` counts 64 rows, and `slice` 32 bytes of k.
    INLINE u64 at(int block, int slice) const {
        return descriptor + ((block * 8192 + slice * (transposed ? 2048 : 32)) >> 4);
    }
};

#define WGMMA(k_and_types, operands, ...)                                                                              \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, " WGMMA_IN0 ", 0;"                                               \
                 " wgmma.mma_async.sync.aligned." WGMMA_SHAPE k_and_types " " WGMMA_SUMS ", " operands ";}"            \
                 : WGMMA_SUM_OPERANDS(sums)                                                                            \
                 : "r"(int(keep)), __VA_ARGS__)
#define WGMMA_16_BIT(type)                                                                                             \
    if constexpr (same<Row, type>)                                                                                     \
    WGMMA("k16.f32." #type "." #type, WGMMA_IN1 ", " WGMMA_IN2 ", keep, 1, 1, " WGMMA_IN3 ", " WGMMA_IN4, "l"(rows),   \
          "l"(columns), "n"(int(RowForm::transposed)), "n"(int(ColumnForm::transposed)))
#define WGMMA_FP8(row, column)                                                                                         \
    if constexpr (same<Row, row> && same<Column, column>)                                                              \
    WGMMA("k32.f32." #row "." #column, WGMMA_IN1 ", " WGMMA_IN2 ", keep, 1, 1", "l"(rows), "l"(columns))
#define WGMMA_FROM_REGISTERS(type)                                                                                     \
    if constexpr (same<typename ColumnForm::Element, type>)                                                            \
    WGMMA("k16.f32." #type "." #type,                                                                                  \
          "{" WGMMA_IN1 ", " WGMMA_IN2 ", " WGMMA_IN3 ", " WGMMA_IN4 "}, " WGMMA_IN5 ", keep, 1, 1, " WGMMA_IN6,       \
          "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "l"(columns), "n"(int(ColumnForm::transposed)))

/// sums = rows x columns, plus the old sums if `keep`.
template <class RowForm, class ColumnForm, int count>
INLINE void wgmma(float (&sums)[count], u64 rows, u64 columns, bool keep) {
    using Row = typename RowForm::Element;
    using Column = typename ColumnForm::Element;
    WGMMA_16_BIT(bf16);
    WGMMA_16_BIT(f16);
    WGMMA_FP8(e4m3, e4m3);
    WGMMA_FP8(e4m3, e5m2);
    WGMMA_FP8(e5m2, e4m3);
    WGMMA_FP8(e5m2, e5m2);
}

template <class ColumnForm, int count>
INLINE void wgmma_from_registers(float (&sums)[count], const u32 (&rows)[4], u64 columns, bool keep) {
    WGMMA_FROM_REGISTERS(bf16);
    WGMMA_FROM_REGISTERS(f16);
}

INLINE void wgmma_begin() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

INLINE void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
INLINE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// The compiler can't see that wgmma is asynchronous. This keeps uses of the sums on their side of a wait.
template <int count>
INLINE void pin(float (&sums)[count]) {
    EACH (i, count) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int registers>
INLINE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(registers));
}

template <int registers>
INLINE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(registers));
}
