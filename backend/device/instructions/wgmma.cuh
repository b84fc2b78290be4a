// Hopper's warpgroup matrix instruction: 64 rows by up to 256 columns by 32 bytes of k.
//
// Inline PTX can't expand a register list, so whoever uses a width first spells that out, by DEFINE_WGMMA.
#pragma once
#include "abi/descriptors.h"
#include "instructions/elements.cuh"
#include "instructions/shared_memory.cuh"

template <bool transposed>
struct WgmmaTile {
    static constexpr int slice_step = sylvite::abi::slice_step(transposed);
    u64 descriptor;

    INLINE explicit WgmmaTile(const u8 *tile)
        : descriptor(sylvite::abi::wgmma_tile_descriptor(shared_address(tile), transposed)) {}
    /// The tile that lies this many times 16 bytes further on. That changes only the low word.
    INLINE WgmmaTile after(u32 sixteens) const {
        WgmmaTile moved = *this;
        moved.descriptor = descriptor >> 32 << 32 | u32(u32(descriptor) + sixteens);
        return moved;
    }
    /// The part that one instruction reads: `block` counts 64 rows, and `slice` 32 bytes of k.
    INLINE u64 at(int block, int slice) const { return descriptor + block * (8192 >> 4) + slice * slice_step; }
};

/// `from_shared` gives d = rows x columns over 128 bytes of k, plus the old d if `keep`. `from_registers` does so for
/// one slice of k. Both leave what lies past `width` alone.
template <int width>
struct Wgmma;

#define WGMMA_OPCODE(width, k_and_types) " wgmma.mma_async.sync.aligned.m64n" #width k_and_types " "

// One statement for all four slices compiles several times faster than one for each.
#define WGMMA_NEXT_SLICE(head, row_step, column_step, flags)                                                           \
    " add.u64 rows, rows, " row_step "; add.u64 columns, columns, " column_step ";" head ", rows, columns, 1" flags ";"
#define WGMMA_FROM_SHARED(head, flags, in0, in1, in2, in3, in4, ...)                                                   \
    asm volatile("{.reg .pred keep; .reg .b64 rows, columns; setp.ne.b32 keep, " in0 ", 0;"                            \
                 " mov.b64 rows, " in1 "; mov.b64 columns, " in2 ";" head ", rows, columns, keep" flags                \
                 ";" WGMMA_NEXT_SLICE(head, in3, in4, flags) WGMMA_NEXT_SLICE(head, in3, in4, flags)                   \
                     WGMMA_NEXT_SLICE(head, in3, in4, flags) "}"                                                       \
                 : __VA_ARGS__                                                                                         \
                 : "r"(int(keep)), "l"(rows), "l"(columns), "n"(WgmmaTile<RowFormat::transposed>::slice_step),         \
                   "n"(WgmmaTile<ColumnFormat::transposed>::slice_step), "n"(int(RowFormat::transposed)),              \
                   "n"(int(ColumnFormat::transposed)))
#define WGMMA_16_BIT(type, width, list, in0, in1, in2, in3, in4, in5, in6, ...)                                        \
    if constexpr (same<typename RowFormat::Element, type>)                                                             \
        WGMMA_FROM_SHARED(WGMMA_OPCODE(width, "k16.f32." #type "." #type) list, ", 1, 1, " in5 ", " in6, in0, in1,     \
                          in2, in3, in4, __VA_ARGS__);
#define WGMMA_K_MAJOR(row, column, types, flags, width, list, in0, in1, in2, in3, in4, in5, in6, ...)                  \
    if constexpr (same<typename RowFormat::Element, row> && same<typename ColumnFormat::Element, column>)              \
        WGMMA_FROM_SHARED(WGMMA_OPCODE(width, types) list, flags, in0, in1, in2, in3, in4, __VA_ARGS__);
#define WGMMA_FP8(row, column, ...) WGMMA_K_MAJOR(row, column, "k32.f32." #row "." #column, ", 1, 1", __VA_ARGS__)
#define WGMMA_FROM_REGISTERS(type, width, list, in0, in1, in2, in3, in4, in5, in6, ...)                                \
    if constexpr (same<typename ColumnFormat::Element, type>)                                                          \
        asm volatile("{.reg .pred keep; setp.ne.b32 keep, " in0 ", 0;" WGMMA_OPCODE(width, "k16.f32." #type "." #type) \
                         list ", {" in1 ", " in2 ", " in3 ", " in4 "}, " in5 ", keep, 1, 1, " in6 ";}"                 \
                     : __VA_ARGS__                                                                                     \
                     : "r"(int(keep)), "r"(rows[0]), "r"(rows[1]), "r"(rows[2]), "r"(rows[3]), "l"(columns),           \
                       "n"(int(ColumnFormat::transposed)));

/// After the width come the accumulator's list, such as "{%0,%1,%2,%3}"; the names of the next seven operands; and the
/// accumulator's constraints, such as "+f"(d[0]).
#define DEFINE_WGMMA(width, ...)                                                                                       \
    template <>                                                                                                        \
    struct Wgmma<width> {                                                                                              \
        template <class RowFormat, class ColumnFormat, class Sum>                                                      \
        static INLINE void from_shared(Sum *d, u64 rows, u64 columns, bool keep) {                                     \
            WGMMA_16_BIT(bf16, width, __VA_ARGS__)                                                                     \
            WGMMA_16_BIT(f16, width, __VA_ARGS__)                                                                      \
            WGMMA_K_MAJOR(tf32, tf32, "k8.f32.tf32.tf32", ", 1, 1", width, __VA_ARGS__)                                \
            WGMMA_K_MAJOR(i8, i8, "k32.s32.s8.s8", "", width, __VA_ARGS__)                                             \
            WGMMA_K_MAJOR(i8, u8, "k32.s32.s8.u8", "", width, __VA_ARGS__)                                             \
            WGMMA_K_MAJOR(u8, i8, "k32.s32.u8.s8", "", width, __VA_ARGS__)                                             \
            WGMMA_K_MAJOR(u8, u8, "k32.s32.u8.u8", "", width, __VA_ARGS__)                                             \
            WGMMA_FP8(e4m3, e4m3, width, __VA_ARGS__)                                                                  \
            WGMMA_FP8(e4m3, e5m2, width, __VA_ARGS__)                                                                  \
            WGMMA_FP8(e5m2, e4m3, width, __VA_ARGS__)                                                                  \
            WGMMA_FP8(e5m2, e5m2, width, __VA_ARGS__)                                                                  \
        }                                                                                                              \
        template <class ColumnFormat, class Sum>                                                                       \
        static INLINE void from_registers(Sum *d, const u32 (&rows)[4], u64 columns, bool keep) {                      \
            WGMMA_FROM_REGISTERS(bf16, width, __VA_ARGS__)                                                             \
            WGMMA_FROM_REGISTERS(f16, width, __VA_ARGS__)                                                              \
        }                                                                                                              \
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

/// The compiler can't see that wgmma is asynchronous. This keeps uses of the accumulator on their side of a wait.
template <int count>
INLINE void pin(float *accumulator) {
    EACH (i, count) asm volatile("" : "+f"(accumulator[i])::"memory");
}
template <int count>
INLINE void pin(i32 *accumulator) {
    EACH (i, count) asm volatile("" : "+r"(accumulator[i])::"memory");
}
