// Hopper's warpgroup matrix instruction: 64 rows by the tile's columns by 32 bytes of k.
//
// Inline PTX can't expand a register list, so the generated file defines WGMMA_WIDTHS(X, ...), which is X(columns,
// list, ...) for each width of the tile; WGMMA_SUM_OPERANDS(d), for the widest; and WGMMA_IN0 to WGMMA_IN6, the
// names of the operands after those.
#pragma once
#include "abi/descriptors.h"
#include "instructions/shared_memory.cuh"

template <bool transposed>
struct WgmmaTile {
    static constexpr int slice_step = sylvite::abi::slice_step(transposed);
    u64 descriptor;

    INLINE explicit WgmmaTile(const u8 *tile)
        : descriptor(sylvite::abi::wgmma_tile_descriptor(shared_address(tile), transposed)) {}
    /// The part that one instruction reads: `block` counts 64 rows, and `slice` 32 bytes of k.
    INLINE u64 at(int block, int slice) const { return descriptor + block * (8192 >> 4) + slice * slice_step; }
};

// One statement for all four slices compiles several times faster than one for each.
#define WGMMA_SLICE(instruction, list, operands) " " instruction " " list ", " operands ";"
#define WGMMA_NEXT_SLICE(instruction, list, flags)                                                                     \
    " add.u64 rows, rows, " WGMMA_IN3 "; add.u64 columns, columns, " WGMMA_IN4                                         \
    ";" WGMMA_SLICE(instruction, list, "rows, columns, 1, 1, 1" flags)
#define WGMMA_STEP(instruction, list, flags)                                                                           \
    "{.reg .pred keep; .reg .b64 rows, columns; setp.ne.b32 keep, " WGMMA_IN0 ", 0;"                                   \
    " mov.b64 rows, " WGMMA_IN1 "; mov.b64 columns, " WGMMA_IN2                                                        \
    ";" WGMMA_SLICE(instruction, list, "rows, columns, keep, 1, 1" flags) WGMMA_NEXT_SLICE(instruction, list, flags)   \
        WGMMA_NEXT_SLICE(instruction, list, flags) WGMMA_NEXT_SLICE(instruction, list, flags) "}"
#define WGMMA_OPCODE(n, k_and_types) "wgmma.mma_async.sync.aligned.m64n" #n k_and_types

#define WGMMA_FROM_SHARED(n, list, k_and_types, flags)                                                                 \
    if constexpr (width == n)                                                                                          \
        asm volatile(WGMMA_STEP(WGMMA_OPCODE(n, k_and_types), list, flags)                                             \
                     : WGMMA_SUM_OPERANDS(sums)                                                                        \
                     : "r"(int(keep)), "l"(rows), "l"(columns), "n"(WgmmaTile<RowForm::transposed>::slice_step),       \
                       "n"(WgmmaTile<ColumnForm::transposed>::slice_step), "n"(int(RowForm::transposed)),              \
                       "n"(int(ColumnForm::transposed)));
#define WGMMA_16_BIT(type)                                                                                             \
    if constexpr (same<Row, type>) {                                                                                   \
        WGMMA_WIDTHS(WGMMA_FROM_SHARED, "k16.f32." #type "." #type, ", " WGMMA_IN5 ", " WGMMA_IN6)                     \
    }
#define WGMMA_FP8(row, column)                                                                                         \
    if constexpr (same<Row, row> && same<Column, column>) {                                                            \
        WGMMA_WIDTHS(WGMMA_FROM_SHARED, "k32.f32." #row "." #column, "")                                               \
    }

#define WGMMA_FROM_REGISTERS(n, list, type)                                                                            \
    if constexpr (width == n && same<typename ColumnForm::Element, type>)                                              \
        asm volatile("{.reg .pred keep; setp.ne.b32 keep, " WGMMA_IN0                                                  \
                     ", 0;" WGMMA_SLICE(WGMMA_OPCODE(n, "k16.f32." #type "." #type), list,                             \
                                        "{" WGMMA_IN1 ", " WGMMA_IN2 ", " WGMMA_IN3 ", " WGMMA_IN4 "}, " WGMMA_IN5     \
                                        ", keep, 1, 1, " WGMMA_IN6) "}"                                                \
                     : WGMMA_SUM_OPERANDS(sums)                                                                        \
                     : "r"(int(keep)), "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "l"(columns),           \
                       "n"(int(ColumnForm::transposed)));

/// sums = rows x columns over 128 bytes of k, plus the old sums if `keep`. Those past `width` are left alone.
template <class RowForm, class ColumnForm, int width, int count>
INLINE void wgmma_step(float (&sums)[count], u64 rows, u64 columns, bool keep) {
    using Row = typename RowForm::Element;
    using Column = typename ColumnForm::Element;
    WGMMA_16_BIT(bf16)
    WGMMA_16_BIT(f16)
    WGMMA_FP8(e4m3, e4m3)
    WGMMA_FP8(e4m3, e5m2)
    WGMMA_FP8(e5m2, e4m3)
    WGMMA_FP8(e5m2, e5m2)
}

/// One slice of k.
template <class ColumnForm, int width, int count>
INLINE void wgmma_from_registers(float (&sums)[count], const u32 (&rows)[4], u64 columns, bool keep){
    WGMMA_WIDTHS(WGMMA_FROM_REGISTERS, bf16) WGMMA_WIDTHS(WGMMA_FROM_REGISTERS, f16)}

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
INLINE void pin(float *sums) {
    EACH (i, count) asm volatile("" : "+f"(sums[i])::"memory");
}
