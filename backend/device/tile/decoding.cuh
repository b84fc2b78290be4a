// What an operand's printed formula calls to load a run along k, and to work on two 16-bit values at once.
//
// A run of 16-bit values is held as pairs, whose elements lie the reader's `pair_distance` apart.
#pragma once
#include "instructions/elements.cuh"
#include "tile/epilogue_operands.cuh"

/// An offset that stands for zeros.
constexpr int padding_offset = -0x7fffffff - 1;

/// The same value, which the compiler must now keep instead of working it out again in each turn of a loop.
template <class T>
INLINE T opaque(T value) {
    if constexpr (sizeof(T) == 8) asm("" : "+l"(value));
    if constexpr (sizeof(T) == 4) asm("" : "+r"(value));
    return value;
}

/// Likewise for the assembler, which would otherwise read a special register again. The whole warp must call it.
INLINE u32 kept(u32 value) {
    return __shfl_sync(~0u, value, lane_index());
}

/// A reader's `load` calls one of these, or the like, for each vector or element, with the word that it belongs in.
struct LoadIntoRegisters {
    u32 *words;

    template <int bytes>
    INLINE void fetch(int word, const void *from) const {
        u32 *to = words + word;
        if constexpr (bytes == 16)
            asm volatile("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                         : "l"(from));
        if constexpr (bytes == 8)
            asm volatile("ld.global.L2::128B.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from));
        if constexpr (bytes == 4) asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(to[0]) : "l"(from));
        if constexpr (bytes == 2) asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(to[0]) : "l"(from));
        if constexpr (bytes == 1) asm volatile("ld.global.L2::128B.u8 %0, [%1];" : "=r"(to[0]) : "l"(from));
    }
};

/// (`word` & `mask`) ^ `bits`. Left to itself, the compiler takes an instruction for each constant.
INLINE u32 mask_and_flip(u32 word, u32 mask, u32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

/// a * b + c for both halves, rounded once. Ampere has no other BF16 arithmetic.
template <class Half>
INLINE u32 fma_pair(u32 a, u32 b, u32 c) {
    if constexpr (same<Half, bf16>) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    if constexpr (same<Half, f16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

template <class Half>
INLINE u32 multiply_pair(u32 a, u32 b) {
    return fma_pair<Half>(a, b, 0x80008000);
}

template <class Half>
INLINE u32 add_pair(u32 a, u32 b) {
    return fma_pair<Half>(a, same<Half, bf16> ? 0x3f803f80 : 0x3c003c00, b);
}

/// The e2m1 codes at bit `offset`, 0 or 4, of each half of `word`.
template <class Half, int offset>
INLINE u32 decode_e2m1_pair(u32 word) {
    // One multiplication puts a copy of the code where the sign belongs, and another at the exponent's low end.
    const u32 codes = word & 0x000f000f << offset;
    if constexpr (same<Half, bf16>) return multiply_pair<bf16>(codes * (0x1040 >> offset) & 0x81c081c0, 0x7e807e80);
    return multiply_pair<f16>((codes << (9 - offset) & 0x0e000e00) | (codes << (12 - offset) & 0x80008000), 0x74007400);
}

/// The elements of a 16-byte vector of a run, in the order of k.
template <class Reader>
INLINE uint4 in_order(const u32 *words) {
    if (Reader::element_bytes != 2 || Reader::pair_distance == 1) return {words[0], words[1], words[2], words[3]};
    return {__byte_perm(words[0], words[1], 0x5410), __byte_perm(words[2], words[3], 0x5410),
            __byte_perm(words[0], words[1], 0x7632), __byte_perm(words[2], words[3], 0x7632)};
}
