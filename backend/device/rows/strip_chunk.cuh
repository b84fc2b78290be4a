// A thread's vectors, each of which is the same strip of neighbouring rows at another column.
// Where rows are few, most warps have a short strip, so that loads like any other, and waits for memory only once.
#pragma once
#include "rows/elements.cuh"
#include "rows/overhangs.cuh"

/// Stores the first `length` elements.
template <int size, class T>
INLINE void store_strip(T *to, i64 stride, int length, const Vector<T, size> &values) {
    if (stride != 1 || length < size) {
        store_elements<size>(to, stride, 0, length, values);
    } else if (u64(to) % alignof(Vector<T, size>) == 0) {
        store_whole<size>(to, values);
    } else {
        store_by_words<size>(to, values, 0, false, false);
    }
}

/// Vector `v` is rows [`u`, `u` + `length`) of column `w` + v `w_step`, if that is before `w_end`. Its other elements
/// may hold anything: they are folded into totals of their own, which are never stored.
template <int size, int count>
struct StripChunk {
    static constexpr int vector_size = size, vectors = count;

    int u, length;
    int w, w_step, w_end;

    INLINE bool uses(int v) const { return is_touched(v); }
    INLINE bool is_touched(int v) const { return w_of(v) < w_end; }
    INLINE int u_at(int, int i) const { return u + min(i, length - 1); }
    INLINE int w_of(int v) const { return w + v * w_step; }
    INLINE int w_at(int v) const { return w_of(v); }

    /// Issues all the loads before any is waited for.
    template <bool, class T>
    INLINE void load(const Line<T> &line, Held<T, StripChunk> &to) const {
        const u32 offsets = u32(u64(address(line, 0))) | u32(w_step * line.w_stride * sizeof(T));
        if (line.u_stride != 1) {
            EACH (v, vectors)
                if (uses(v)) to.vector[v] = load_elements<size>(address(line, v), line.u_stride, 0, length);
        } else if (__all_sync(__activemask(), length == size && offsets % alignof(Vector<T, size>) == 0)) {
            // Lanes that parted here would wait for each other's loads.
            EACH (v, vectors)
                if (uses(v)) to.vector[v] = *reinterpret_cast<const Vector<T, size> *>(address(line, v));
        } else {
            EACH (v, vectors)
                if (uses(v)) to.vector[v] = load_unaligned<size>(address(line, v), 0, length);
        }
    }

    template <bool, class T>
    INLINE void load(const Line<T> &line, int v, T (&to)[size]) const {
        const Vector<T, size> loaded = line.u_stride == 1
                                           ? load_unaligned<size>(address(line, v), 0, length)
                                           : load_elements<size>(address(line, v), line.u_stride, 0, length);
        EACH (i, size) to[i] = loaded.template get<T>(i);
    }

    template <class T>
    INLINE void store(const Line<T> &line, int v, const Vector<T, size> &values) const {
        store_strip<size>(address(line, v), line.u_stride, length, values);
    }

    template <class Fold>
    INLINE void fold(int, const typename Fold::Value (&terms)[size], typename Fold::Value (&totals)[size]) const {
        EACH (i, size) totals[i] = Fold::of(totals[i], terms[i]);
    }

private:
    template <class T>
    INLINE T *address(const Line<T> &line, int v) const {
        return line.data + u * line.u_stride + w * line.w_stride + v * (w_step * line.w_stride);
    }
};
