// Loads and stores of vectors that are strided, cut short or not aligned.
#pragma once
#include "rows/vectors.cuh"

// Edges and strided lines are rare, so one copy of their code serves every vector.

template <int size, class T>
__noinline__ __device__ Vector<T, size> load_elements(const T *first, i64 stride, int begin, int end) {
    Bits<sizeof(T)> elements[size];
    EACH (i, size) elements[i] = i >= begin && i < end ? reinterpret<Bits<sizeof(T)>>(first[i * stride]) : 0;
    Vector<T, size> loaded;
    loaded.set(elements);
    return loaded;
}

template <int size, class T>
__noinline__ __device__ void store_elements(T *first, i64 stride, int begin, int end, Vector<T, size> values) {
    EACH (i, size)
        if (i >= begin && i < end) first[i * stride] = values.template get<T>(i);
}

/// Reads the aligned words that hold the vector.
template <int size, class T>
INLINE Vector<T, size> load_by_words(const T *from, bool wanted) {
    constexpr int count = Vector<T, size>::words;
    const u32 offset = sizeof(T) == 4 ? 0 : u64(from) % 4;
    const u32 *words = reinterpret_cast<const u32 *>(reinterpret_cast<const u8 *>(from) - offset);
    u32 raw[count + 1];
    EACH (w, count + 1) raw[w] = wanted && (w < count || offset > 0) ? words[w] : 0;
    Vector<T, size> loaded;
    EACH (w, count) loaded.word[w] = __funnelshift_r(raw[w], raw[w + 1], 8 * offset);
    return loaded;
}

/// Writes the aligned words that the vector fills. If it `follows` another lane's, whose last word is `before`, it
/// writes the word that they share too. If it `leads` one, it leaves that word to the other.
template <int size, class T>
INLINE void store_by_words(T *to, const Vector<T, size> &values, u32 before, bool follows, bool leads) {
    const u32 offset = sizeof(T) == 4 ? 0 : u64(to) % 4;
    u32 *words = reinterpret_cast<u32 *>(reinterpret_cast<u8 *>(to) - offset);
    EACH (w, values.words)
        if (w > 0 || follows || offset == 0)
            words[w] = __funnelshift_l(w == 0 ? before : values.word[w - 1], values.word[w], 8 * offset);
    if (offset == 0) return;
    EACH (i, values.per_word - 1) {
        if (!follows && offset + i * sizeof(T) < 4) to[i] = values.template get<T>(i);
        if (!leads && i * sizeof(T) < offset) to[size - 1 - i] = values.template get<T>(size - 1 - i);
    }
}
