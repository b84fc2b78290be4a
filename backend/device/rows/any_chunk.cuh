// A thread's vectors, for lines of any stride and alignment.
#pragma once
#include "rows/elements.cuh"

/// Vector `v` starts at (`u` + v `u_step`, `w` + v `w_step`). What lies outside [0, `u_end`) x [0, `w_end`) is neither
/// loaded, nor stored, nor folded. Steps keep the alignment, and neighbouring lanes of a group have adjacent vectors.
template <int size, int count>
struct AnyChunk {
    static constexpr bool peels = false;
    static constexpr int vector_size = size, vectors = count;

    int u, u_step, u_end;
    int w, w_step, w_end;
    int used;        // Later vectors are outside for the whole warp.
    int group_lanes; // A power of two.

    INLINE bool uses(int v) const { return v < used; }
    INLINE int u_of(int v) const { return u + v * u_step; }
    INLINE int w_of(int v) const { return w + v * w_step; }
    // Coordinates outside are replaced by the nearest inside, so that they are safe to load from.
    INLINE int u_at(int v, int i) const { return max(min(u_of(v) + i, u_end - 1), 0); }
    INLINE int w_at(int v) const { return max(min(w_of(v), w_end - 1), 0); }

    INLINE bool is_whole(int v) const { return u_of(v) >= 0 && u_of(v) + vector_size <= u_end && w_of(v) < w_end; }
    INLINE bool is_touched(int v) const { return u_of(v) < u_end && w_of(v) < w_end; }
    INLINE bool is_inside(int v, int i) const { return u32(u_of(v) + i) < u32(u_end) && w_of(v) < w_end; }

    template <class T>
    INLINE T *address(const Line<T> &line, int v) const {
        return line.data + u * line.u_stride + w * line.w_stride +
               v * (u_step * line.u_stride + w_step * line.w_stride);
    }

    /// Issues all the loads before any is waited for.
    template <bool, class T>
    INLINE void load(const Line<T> &line, Held<T, AnyChunk> &to) const {
        EACH (v, vectors) to.vector[v] = {};
        const bool dense = line.u_stride == 1;
        if (dense && is_aligned(line)) {
            EACH (v, vectors)
                if (is_whole(v)) to.vector[v] = *reinterpret_cast<const Vector<T, size> *>(dense_address(line, v));
        } else if (dense) {
            EACH (v, vectors) to.vector[v] = load_by_words<size>(dense_address(line, v), is_whole(v));
        }
        EACH (v, vectors)
            if (is_touched(v) && !(dense && is_whole(v))) to.vector[v] = load_edge(line, v);
    }

    template <bool, class T>
    INLINE void load(const Line<T> &line, int v, T (&to)[vector_size]) const {
        Vector<T, size> loaded = {};
        if (line.u_stride == 1 && is_whole(v)) {
            const T *from = dense_address(line, v);
            loaded =
                is_aligned(line) ? *reinterpret_cast<const Vector<T, size> *>(from) : load_by_words<size>(from, true);
        } else if (is_touched(v)) {
            loaded = load_edge(line, v);
        }
        EACH (i, vector_size) to[i] = loaded.template get<T>(i);
    }

    /// The whole warp must call this together.
    template <class T>
    INLINE void store(const Line<T> &line, int v, const Vector<T, size> &values) const {
        const bool whole = line.u_stride == 1 && is_whole(v);
        if (__all_sync(~0u, is_aligned(line))) {
            if (whole) *reinterpret_cast<Vector<T, size> *>(dense_address(line, v)) = values;
        } else {
            const bool follows = threadIdx.x % group_lanes > 0 && u_of(v) >= vector_size;
            const bool leads = (threadIdx.x + 1) % group_lanes > 0 && u_of(v) + 2 * vector_size <= u_end;
            T *to = dense_address(line, v);
            const u32 before = __shfl_up_sync(~0u, values.word[values.words - 1], 1);
            if (whole) store_by_words<size>(to, values, before, follows, leads);
        }
        if (!whole && is_touched(v))
            store_elements<size>(address(line, v), line.u_stride, -u_of(v), u_end - u_of(v), values);
    }

    /// Folds the terms that are inside into `total`.
    template <class Fold>
    INLINE void fold(int v, const typename Fold::Value (&terms)[vector_size], typename Fold::Value &total) const {
        typename Fold::Value part[vector_size];
        EACH (i, vector_size) part[i] = terms[i];
        if (!is_whole(v)) {
            EACH (i, vector_size)
                if (!is_inside(v, i)) part[i] = Fold::identity();
        }
        EACH (i, vector_size - 1) part[i + 1] = Fold::of(part[i], part[i + 1]);
        total = Fold::of(total, part[vector_size - 1]);
    }

    /// Likewise, when each element is of a row of its own.
    template <class Fold>
    INLINE void fold(int v, const typename Fold::Value (&terms)[vector_size],
                     typename Fold::Value (&totals)[vector_size]) const {
        if (w_of(v) >= w_end) return;
        EACH (i, vector_size) totals[i] = Fold::of(totals[i], terms[i]);
    }

    /// Calls `visit` with the vector's first column, and a bit for each element that is inside.
    template <class Visit>
    INLINE void with_inside(int v, Visit visit) const {
        if (is_whole(v)) {
            visit(u_of(v), ~0u);
        } else if (is_touched(v)) {
            visit(u_of(v), (1u << (u_end - u_of(v))) - 1);
        }
    }

private:
    template <class T>
    INLINE T *dense_address(const Line<T> &line, int v) const {
        return line.data + u + w * line.w_stride + v * (u_step + w_step * line.w_stride);
    }

    template <class T>
    INLINE bool is_aligned(const Line<T> &line) const {
        return (u32(u64(dense_address(line, 0))) | u32(w_step * line.w_stride * sizeof(T))) %
                   alignof(Vector<T, size>) ==
               0;
    }

    template <class T>
    INLINE Vector<T, size> load_edge(const Line<T> &line, int v) const {
        return load_elements<size>(address(line, v), line.u_stride, -u_of(v), u_end - u_of(v));
    }
};
