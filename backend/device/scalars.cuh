// Halide's scalar types on the device, and the conversions between them.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

#define INLINE __device__ __forceinline__
#define INLINE_LAMBDA __attribute__((always_inline)) // A large one would be called, with its captures in memory.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;

template <bool first, class A, class B>
struct Choose {
    using Type = A;
};
template <class A, class B>
struct Choose<false, A, B> {
    using Type = B;
};
template <bool first, class A, class B>
using Either = typename Choose<first, A, B>::Type;

template <int bytes>
using Bits = Either<bytes == 1, u8, Either<bytes == 2, u16, Either<bytes == 4, u32, u64>>>;

constexpr int at_least(int value, int floor) {
    return value < floor ? floor : value;
}
constexpr int at_most(int value, int ceiling) {
    return value > ceiling ? ceiling : value;
}
constexpr int divide_up(int value, int step) {
    return (value + step - 1) / step;
}

template <class To, class From>
INLINE To reinterpret(From value) {
    static_assert(sizeof(To) == sizeof(From));
    To result;
    memcpy(&result, &value, sizeof(To));
    return result;
}

// Each narrow float converts in pairs, since the paired instructions run at four times the rate.

struct f16 {
    u16 bits;
    static INLINE u32 pair(float low, float high) {
        u32 both;
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
        return both;
    }
    INLINE float widen() const {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};

struct bf16 {
    u16 bits;
    static INLINE u32 pair(float low, float high) {
        u32 both;
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
        return both;
    }
    INLINE float widen() const { return __uint_as_float(u32(bits) << 16); }
};

/// Rounds to nearest even and saturates, for GPUs with no FP8 conversion.
template <int fraction_bits, int bias>
INLINE u32 encode_fp8_by_bits(float value, float largest) {
    constexpr int dropped = 23 - fraction_bits;
    const u32 size = __float_as_uint(fminf(fabsf(value), largest));
    const u32 normal = (size - ((127 - bias) << 23) + (1 << (dropped - 1)) - 1 + (size >> dropped & 1)) >> dropped;
    // Adding this leaves a subnormal's code in the lowest bits.
    constexpr u32 aligner = (127 + dropped + 1 - bias) << 23;
    const u32 subnormal = __float_as_uint(__fadd_rn(__uint_as_float(size), __uint_as_float(aligner))) - aligner;
    const u32 code = size < (128 - bias) << 23 ? subnormal : normal;
    return value != value ? 0x7f : code | (__float_as_uint(value) >> 24 & 0x80);
}

struct e4m3 {
    u8 bits;
    static INLINE u32 pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
        u16 both;
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
        return both;
#else
        return encode_fp8_by_bits<3, 7>(low, 448.0f) | encode_fp8_by_bits<3, 7>(high, 448.0f) << 8;
#endif
    }
    static INLINE u32 f16_pair(u16 codes) {
        u32 halves;
#if __CUDA_ARCH__ >= 890
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(codes));
#else
        const u32 spread = __byte_perm(codes, 0, 0x1404);
        const u32 size = spread >> 1 & 0x3f803f80;
        const u32 nan = (size + 0x00800080) & 0x40004000; // Only the NaN code carries into the top exponent bit.
        constexpr u32 times_256 = 0x5c005c00;             // The biases differ by 8.
        asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(halves) : "r"(size | nan | (spread & 0x80008000)), "r"(times_256));
#endif
        return halves;
    }
    INLINE float widen() const { return f16{u16(f16_pair(bits))}.widen(); }
};

struct e5m2 {
    u8 bits;
    static INLINE u32 pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
        u16 both;
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(both) : "f"(high), "f"(low));
        return both;
#else
        return encode_fp8_by_bits<2, 15>(low, 57344.0f) | encode_fp8_by_bits<2, 15>(high, 57344.0f) << 8;
#endif
    }
    static INLINE u32 f16_pair(u16 codes) { return __byte_perm(codes, 0, 0x1404); }
    INLINE float widen() const { return f16{u16(bits << 8)}.widen(); }
};

template <class Narrow>
INLINE Narrow narrow(float value) {
    return {Bits<sizeof(Narrow)>(Narrow::pair(value, 0.0f))};
}

/// Two FP8 codes as two 16-bit floats. Both 16-bit types hold every FP8 value exactly.
template <class Wide, class Fp8>
INLINE u32 widen_pair(u16 codes) {
    const u32 halves = Fp8::f16_pair(codes);
    if constexpr (same<Wide, f16>) return halves;
    return bf16::pair(f16{u16(halves)}.widen(), f16{u16(halves >> 16)}.widen());
}

/// Elements of `bytes` each, as they lie in memory.
template <int bytes, int count>
struct alignas(at_most(bytes *count, 16)) Packed {
    static_assert(bytes <= 4 && bytes * count % 4 == 0);
    static constexpr int per_word = 4 / bytes, words = count / per_word;
    u32 word[words];

    template <class T>
    INLINE T get(int i) const {
        return reinterpret<T>(Bits<bytes>(word[i / per_word] >> (i % per_word * 8 * bytes)));
    }
    template <class T>
    INLINE void set(const T (&values)[count]) {
        EACH (w, words) {
            word[w] = 0;
            EACH (i, per_word) word[w] |= u32(reinterpret<Bits<bytes>>(values[w * per_word + i])) << (8 * bytes * i);
        }
    }
    template <class Narrow>
    INLINE void set_narrowed(const float (&values)[count]) {
        EACH (w, words) {
            const float *from = values + w * per_word;
            word[w] = Narrow::pair(from[0], from[1]);
            if constexpr (bytes == 1) word[w] = __byte_perm(word[w], Narrow::pair(from[2], from[3]), 0x5410);
        }
    }
    template <class First, class Second>
    INLINE void set_narrowed(const float (&values)[count], bool is_first) {
        Packed first;
        first.set_narrowed<First>(values);
        set_narrowed<Second>(values);
        EACH (w, words) word[w] = is_first ? first.word[w] : word[w];
    }
};
