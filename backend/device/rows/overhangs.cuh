// Loads and stores of contiguous vectors that overhang their line, so that only elements [begin, end) are its own.
#pragma once
#include "rows/vectors.cuh"

/// Reads the aligned pairs of words that hold some of those elements, of which there must be one. Single words would
/// take L1 almost twice as long, and four at once more selects.
template <int size, class T>
INLINE Vector<T, size> load_unaligned(const T *from, int begin, int end) {
    constexpr int words = Vector<T, size>::words, pairs = (words + 1) / 2 + 1, bytes = sizeof(T);
    const u32 offset = u32(u64(from)) % 8;
    const u64 *aligned = reinterpret_cast<const u64 *>(reinterpret_cast<const u8 *>(from) - offset);
    u32 raw[2 * pairs];
    EACH (i, pairs) {
        const bool is_wanted = 8 * i < offset + end * bytes && 8 * i + 8 > offset + begin * bytes;
        const u64 pair = is_wanted ? aligned[i] : 0;
        raw[2 * i] = u32(pair);
        raw[2 * i + 1] = u32(pair >> 32);
    }
    EACH (w, words + 1) raw[w] = offset >= 4 ? raw[w + 1] : raw[w];
    Vector<T, size> loaded;
    EACH (w, words) loaded.word[w] = bytes == 4 ? raw[w] : __funnelshift_r(raw[w], raw[w + 1], 8 * offset);
    return loaded;
}

/// Of the 2 `half` bytes in `word`, stores those `below` the element at byte `pivot`, or else those above it. Each step
/// may store the half that lacks the pivot, and goes on with the other.
template <int half, class T>
INLINE void store_beside(u8 *to, int pivot, bool below, const u32 *word) {
    constexpr int words = divide_up(half, 4);
    const bool is_upper = (pivot & half) != 0;
    u32 with_pivot[words];
    u64 other = 0;
    EACH (w, words) {
        const u32 low = word[w], high = half >= 4 ? word[half / 4 + w] : word[0] >> (8 * half % 32);
        with_pivot[w] = is_upper ? high : low;
        other |= u64(is_upper ? low : high) << 32 * w;
    }
    if (is_upper == below) *reinterpret_cast<Bits<half> *>(to + ((pivot ^ half) & -half)) = Bits<half>(other);
    if constexpr (half > sizeof(T)) store_beside<half / 2, T>(to, pivot, below, with_pivot);
}

/// The vector must be aligned, and overhang. Each store takes L2 as long as a whole sector would, so they are few.
template <int size, class T>
INLINE void store_overhanging(T *to, int begin, int end, const Vector<T, size> &values) {
    if (begin == 0 || end == size) {
        const int pivot = (begin == 0 ? end : begin - 1) * int(sizeof(T));
        store_beside<size * sizeof(T) / 2, T>(reinterpret_cast<u8 *>(to), pivot, begin == 0, values.word);
    } else {
        EACH (i, size - 1)
            if (i > 0 && i >= begin && i < end) to[i] = values.template get<T>(i);
    }
}
