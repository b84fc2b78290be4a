// A thread's vectors, when every line that varies by row is contiguous, and its rows start anywhere but alike.
// Vectors lie where memory is aligned, so a row's first and last overhang it. Those two are always some thread's
// vector 0, and the others need no masks.
#pragma once
#include "rows/overhangs.cuh"

/// Vector `v` starts at (`u` + v `u_step`, `w`), and counts if v `u_step` is less than `room`. But vector 0 starts at
/// `first_u`, and only its elements [`begin`, `end`) are the row's. The others may hold anything.
template <int size, int count>
struct PeeledChunk {
    static constexpr bool peels = true;
    static constexpr int vector_size = size, vectors = count;

    int u, u_step, room;
    int w;
    int first_u, begin, end;

    /// Lanes may differ, so a pass must not shuffle between them.
    INLINE bool uses(int v) const { return v * u_step < room; }
    // Coordinates outside are replaced by ones inside, so that they are safe to load from.
    INLINE int u_at(int v, int i) const { return u_of(v) + (v == 0 ? max(min(i, end - 1), begin) : i); }

    /// Issues all the loads before any is waited for.
    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, Held<T, PeeledChunk> &to) const {
        EACH (v, vectors)
            if (uses(v)) to.vector[v] = load_vector<is_shared>(line, v);
    }

    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, int v, T (&to)[size]) const {
        const Vector<T, size> loaded = load_vector<is_shared>(line, v);
        EACH (i, size) to[i] = loaded.template get<T>(i);
    }

    template <class T>
    INLINE void store(const Line<T> &line, int v, const Vector<T, size> &values) const {
        if (v > 0 || end - begin == size) {
            store_whole<size>(address(line, v), values);
        } else {
            store_overhanging<size>(address(line, v), begin, end, values);
        }
    }

    template <class Fold>
    INLINE void fold(int v, const typename Fold::Value (&terms)[size], typename Fold::Value &total) const {
        const u32 inside = v == 0 ? (1u << end) - (1u << begin) : ~0u;
        typename Fold::Value part = (inside & 1) != 0 ? terms[0] : Fold::identity();
        EACH (i, size - 1)
            if ((inside >> (i + 1) & 1) != 0) part = Fold::of(part, terms[i + 1]);
        total = Fold::of(total, part);
    }

    /// Calls `visit` with the vector's first column, and a bit for each element that is inside.
    template <class Visit>
    INLINE void with_inside(int v, Visit visit) const {
        // Lanes that parted here would each wait for the other's code.
        if (v == 0 && __any_sync(__activemask(), end - begin < size)) {
            visit(u_of(v), (1u << end) - (1u << begin));
        } else {
            visit(u_of(v), ~0u);
        }
    }

private:
    INLINE int u_of(int v) const { return v == 0 ? first_u : u + v * u_step; }

    template <class T>
    INLINE T *address(const Line<T> &line, int v) const {
        T *row = line.data + w * line.w_stride;
        return v == 0 ? row + first_u : row + u + v * u_step;
    }

    /// A line that `is_shared` is not aligned as the row is.
    template <bool is_shared, class T>
    INLINE Vector<T, size> load_vector(const Line<T> &line, int v) const {
        if (!is_shared) return load_once<size>(address(line, v));
        return load_unaligned<size>(address(line, v), v == 0 ? begin : 0, v == 0 ? end : size);
    }
};
