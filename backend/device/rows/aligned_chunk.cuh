// A thread's vectors, when the host has seen that every line is contiguous, and starts and ends on their alignment.
// Each vector then lies wholly inside or wholly outside, which takes a fraction of the instructions and registers.
#pragma once
#include "abi/row_params.h"
#include "rows/vectors.cuh"

/// Vector `v` starts at (`u` + v `u_step`, `w` + v `w_step`), and counts if that is before (`u_end`, `w_end`).
template <int size, int count>
struct AlignedChunk {
    static constexpr bool peels = false;
    static constexpr int vector_size = size, vectors = count;

    int u, u_step, u_end;
    int w, w_step, w_end;
    int used;         // Later vectors are outside for the whole warp.
    int unused_lanes; // Only AnyChunk needs this.

    /// A few vectors are all worked on, since without branches their instructions interleave.
    INLINE bool uses(int v) const { return vectors <= sylvite::abi::most_interleaved_vectors || v < used; }
    INLINE int u_of(int v) const { return u + v * u_step; }
    INLINE int w_of(int v) const { return w + v * w_step; }
    INLINE bool is_touched(int v) const { return u_of(v) < u_end && w_of(v) < w_end; }
    // Coordinates outside are replaced by ones inside, so that they are safe to load from.
    INLINE int u_at(int v, int i) const { return is_touched(v) ? u_of(v) + i : 0; }
    INLINE int w_at(int v) const { return max(min(w_of(v), w_end - 1), 0); }

    /// Issues all the loads before any is waited for.
    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, Held<T, AlignedChunk> &to) const {
        EACH (v, vectors) to.vector[v] = load_vector<is_shared>(line, v);
    }

    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, int v, T (&to)[vector_size]) const {
        const Vector<T, size> loaded = load_vector<is_shared>(line, v);
        EACH (i, vector_size) to[i] = loaded.template get<T>(i);
    }

    template <class T>
    INLINE void store(const Line<T> &line, int v, const Vector<T, size> &values) const {
        if (is_touched(v)) store_whole<size>(address(line, v), values);
    }

    template <class Fold>
    INLINE void fold(int v, const typename Fold::Value (&terms)[vector_size], typename Fold::Value &total) const {
        typename Fold::Value part = terms[0];
        EACH (i, vector_size - 1) part = Fold::of(part, terms[i + 1]);
        if (is_touched(v)) total = Fold::of(total, part);
    }

    /// Calls `visit` with the vector's first column, and a bit for each element that is inside.
    template <class Visit>
    INLINE void with_inside(int v, Visit visit) const {
        if (is_touched(v)) visit(u_of(v), ~0u);
    }

private:
    template <class T>
    INLINE T *address(const Line<T> &line, int v) const {
        T *row = line.data + w * line.w_stride;
        return row + u + v * (u_step + w_step * line.w_stride);
    }

    template <bool is_shared, class T>
    INLINE Vector<T, size> load_vector(const Line<T> &line, int v) const {
        Vector<T, size> loaded = {};
        if (is_touched(v))
            loaded = is_shared ? *reinterpret_cast<const Vector<T, size> *>(address(line, v))
                               : load_once<size>(address(line, v));
        return loaded;
    }
};
