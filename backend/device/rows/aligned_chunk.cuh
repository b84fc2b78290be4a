// A thread's vectors, when the host has seen that every line that varies by row is contiguous and aligned alike.
// Each vector then lies wholly inside or wholly outside, which takes a fraction of the instructions and registers.
#pragma once
#include "rows/vectors.cuh"

/// Vector `v` starts at (`u` + v `u_step`, `w` + v `w_step`), and counts if that is before (`u_end`, `w_end`).
struct Chunk {
    int u, u_step, u_end;
    int w, w_step, w_end;
    int unused_count, unused_lanes; // Only the other kind of chunk needs these.
    bool has_ends = false;          // The last slot is in use, somewhere in the warp.
    int end_u = -1;                 // This thread's element of the ends, if it has one.

    INLINE bool uses(int v) const { return v < vectors || has_ends; }
    INLINE int u_of(int v) const { return v < vectors ? u + v * u_step : end_u; }
    INLINE int w_of(int v) const { return w + v * w_step; }
    INLINE bool is_touched(int v) const { return (v < vectors ? u_of(v) < u_end : end_u >= 0) && w_of(v) < w_end; }
    // Coordinates outside are replaced by ones inside, so that they are safe to load from.
    INLINE int u_at(int v, int i) const { return is_touched(v) ? u_of(v) + (v < vectors ? i : 0) : 0; }
    INLINE int w_at(int v) const { return max(min(w_of(v), w_end - 1), 0); }

    /// Issues all the loads before any is waited for. If rows are peeled, one that `is_shared` may be aligned
    /// otherwise.
    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, Held<T> &to) const {
        EACH (v, slots) to.vector[v] = load_slot<is_shared>(line, v);
    }

    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, int v, T (&to)[vector_size]) const {
        const Vector<T> loaded = load_slot<is_shared>(line, v);
        EACH (i, vector_size) to[i] = loaded.template get<T>(i);
    }

    template <class T>
    INLINE void store(const Line<T> &line, int v, const Vector<T> &values) const {
        if (!is_touched(v)) return;
        if (v < vectors) {
            store_whole(address(line, v), values);
        } else {
            *address(line, v) = values.template get<T>(0);
        }
    }

    template <class Fold>
    INLINE void fold(int v, const typename Fold::Value (&terms)[vector_size], typename Fold::Value &total) const {
        typename Fold::Value part = terms[0];
        EACH (i, v < vectors ? vector_size - 1 : 0) part = Fold::of(part, terms[i + 1]);
        if (is_touched(v)) total = Fold::of(total, part);
    }

private:
    template <class T>
    INLINE T *address(const Line<T> &line, int v) const {
        T *row = line.data + w * line.w_stride;
        return v < vectors ? row + u + v * (u_step + w_step * line.w_stride) : row + end_u;
    }

    template <bool is_shared, class T>
    INLINE Vector<T> load_slot(const Line<T> &line, int v) const {
        if (is_shared && Schedule::peels && v < vectors) return load_by_words(address(line, v), is_touched(v));
        Vector<T> loaded = {};
        if (is_touched(v) && v < vectors)
            loaded = is_shared ? *reinterpret_cast<const Vector<T> *>(address(line, v)) : load_once(address(line, v));
        if (is_touched(v) && v == vectors) loaded.word[0] = reinterpret<Bits<sizeof(T)>>(*address(line, v));
        return loaded;
    }
};
