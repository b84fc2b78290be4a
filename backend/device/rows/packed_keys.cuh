// A selection along a row, whose keys have 8 or 16 bits. Comparisons and selects issue at half the rate of other
// instructions, too slowly for one key at a time to keep up with memory. So these compare two at once.
#pragma once
#include "rows/selection.cuh"
#include "rows/vectors.cuh"

/// Ones in each half of a word whose bit is set. `low` and `high` are among the same four bits.
INLINE u32 halves_of_bits(u32 bits, int low, int high) {
    if ((bits >> 31) != 0) return ~0u; // Only a whole vector has this bit, so the compiler drops its masks.
    const u32 signs = (bits >> (low & -4) & 15) * 0x10204080; // Each bit becomes the top one of a byte.
    u32 halves;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(halves) : "r"(signs), "r"(0x8888 + low % 4 * 0x11 + high % 4 * 0x1100));
    return halves;
}

/// Takes the place of the fold's `Along`.
template <class Fold, class Stored, int size>
class PackedKeys;

/// Of 16-bit floats. The best vector is kept as it lay in memory.
template <bool greatest, bool takes_last_tie, Nans nans, class Half, int size>
class PackedKeys<Selection<float, greatest, takes_last_tie, nans>, Half, size> {
    using Fold = Selection<float, greatest, takes_last_tie, nans>;

public:
    INLINE void add(u32 inside, int first_column, Vector<Half, size> keys) {
        constexpr u32 infinity = same<Half, bf16> ? 0x7f807f80 : 0x7c007c00;
        constexpr u32 fill = Fold::has_nan_fill ? ~0u : greatest ? infinity | 0x80008000 : infinity;
        EACH (w, keys.words) {
            const u32 counts = halves_of_bits(inside, 2 * w, 2 * w + 1);
            keys.word[w] = (keys.word[w] & counts) | (fill & ~counts);
        }
        Vector<Half, 2> pair = {keys.word[0]};
        EACH (w, keys.words - 1) pair.word[0] = better_halves(pair.word[0], keys.word[w + 1]);
        const Winner<float> top = {Fold::better(key_of(pair, 0), key_of(pair, 1)), first_column + size - 1};
        const bool wins = Fold::beats(top, best);
        EACH (w, keys.words) kept.word[w] = wins ? keys.word[w] : kept.word[w];
        counted = wins ? inside : counted;
        best = {wins ? top.key : best.key, wins ? top.column : best.column};
    }

    INLINE Winner<float> total() const {
        float keys[size];
        EACH (i, size) keys[i] = key_of(kept, i);
        return Fold::search(keys, counted, best);
    }

private:
    template <class Keys>
    static INLINE float key_of(const Keys &keys, int i) {
        return keys.template get<Half>(i).widen();
    }

    static INLINE u32 better_halves(u32 a, u32 b) {
#define BETTER_HALVES(opcode)                                                                                          \
    if constexpr (same<Half, bf16>) {                                                                                  \
        asm(opcode ".bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                                          \
    } else {                                                                                                           \
        asm(opcode ".f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));                                                           \
    }
        if constexpr (greatest && Fold::nans_win) BETTER_HALVES("max.NaN")
        if constexpr (greatest && !Fold::nans_win) BETTER_HALVES("max")
        if constexpr (!greatest && Fold::nans_win) BETTER_HALVES("min.NaN")
        if constexpr (!greatest && !Fold::nans_win) BETTER_HALVES("min")
#undef BETTER_HALVES
        return a;
    }

    Vector<Half, size> kept = {};
    u32 counted = 0;
    Winner<float> best = Fold::identity();
};

/// Of 8-bit integers. Each becomes a 16-bit score: the key, mapped so that greater is better, and then a rank that
/// settles ties and tells its place. What lies outside the row scores 0.
template <bool greatest, bool takes_last_tie, class Byte, int size>
class PackedKeys<Selection<int, greatest, takes_last_tie, Nans::lose>, Byte, size> {
    using Fold = Selection<int, greatest, takes_last_tie, Nans::lose>;
    using ByScore = Selection<int, true, takes_last_tie, Nans::lose>;

public:
    INLINE void add(u32 inside, int first_column, const Vector<Byte, size> &keys) {
        u32 pair = 0;
        EACH (w, keys.words)
            EACH (odd, 2) {
                const int low = 4 * w + odd, high = low + 2;
                const u32 marks = (flip << 8 | rank_of(low)) | (flip << 8 | rank_of(high)) << 16;
                u32 scores = keys.word[w] << 8 * (1 - odd);
                // (scores & 0xff00ff00) ^ marks, which the compiler would make two instructions.
                asm("lop3.b32 %0, %0, 0xff00ff00, %1, 0x6a;" : "+r"(scores) : "r"(marks));
                const u32 counted = scores & halves_of_bits(inside, low, high);
                pair = low == 0 ? counted : greater_halves(pair, counted);
            }
        const int top = max(pair >> 16, pair & 0xffff), rank = top & 0xff;
        best = ByScore::of(best, {top >> 8, first_column + (takes_last_tie ? rank - 1 : size - rank)});
    }

    INLINE Winner<int> total() const {
        return {best.column < 0 ? Fold::identity().key : Byte(best.key ^ flip), best.column};
    }

private:
    static constexpr u32 flip = (Byte(-1) < 0 ? 0x80 : 0) ^ (greatest ? 0 : 0xff);
    static constexpr u32 rank_of(int i) { return takes_last_tie ? i + 1 : size - i; }

    static INLINE u32 greater_halves(u32 a, u32 b) {
#if __CUDA_ARCH__ >= 900
        asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
        return a;
#else
        return __byte_perm(max(a << 16, b << 16), max(a, b), 0x7632);
#endif
    }

    Winner<int> best = ByScore::identity();
};

/// Adds the keys of vector `v` that are inside the row.
template <class Chunk, class Running, class Keys>
INLINE void fold_packed(const Chunk &chunk, int v, Running &running, const Keys &keys) {
    chunk.with_inside(v, [&](int first_column, u32 inside) INLINE_LAMBDA { running.add(inside, first_column, keys); });
}
