// One vector of a row that lies in shared memory, as far from a vector's alignment as it did in global memory.
#pragma once
#include "rows/peeled_chunk.cuh"

/// A block's rows of one line, end to end in shared memory.
template <class T>
struct Staged {
    T *data;
};

/// Lines that every row shares are not staged, and are read as in a peeled chunk.
template <int size>
struct StagedChunk : PeeledChunk<size, 1> {
    using Peeled = PeeledChunk<size, 1>;
    using Peeled::begin, Peeled::end, Peeled::first_u, Peeled::load;

    /// Row `w` starts at element `row_start` of each Staged, and has elements [`begin`, `end`) of the vector at `u`.
    INLINE StagedChunk(int w, int row_start, int u, int begin, int end, bool is_end)
        : Peeled{u, 0, 1, w, u, begin, end}, at(row_start + u), is_end(is_end) {}

    template <bool is_shared, class T>
    INLINE void load(const Line<T> &line, Held<T, StagedChunk> &to) const {
        to.vector[0] = load_unaligned<size>(line.data + Peeled::w * line.w_stride + first_u, begin, end);
    }

    template <bool, class T>
    INLINE void load(Staged<T> line, Held<T, StagedChunk> &to) const {
        to.vector[0] = vector_of(line);
    }

    template <bool, class T>
    INLINE void load(Staged<T> line, int, T (&to)[size]) const {
        const Vector<T, size> loaded = vector_of(line);
        EACH (i, size) to[i] = loaded.template get<T>(i);
    }

    template <class T>
    INLINE void store(Staged<T> line, int, const Vector<T, size> &values) const {
        if (end - begin == size) {
            vector_of(line) = values;
        } else {
            store_overhanging<size>(line.data + at, begin, end, values);
        }
    }

    /// Calls `visit` with the vector's first column, and a bit for each element that is inside.
    template <class Visit>
    INLINE void with_inside(int, Visit visit) const {
        visit(first_u, is_end ? ((1u << end) - (1u << begin)) & 0xffff : ~0u);
    }

private:
    template <class T>
    INLINE Vector<T, size> &vector_of(Staged<T> line) const {
        return *reinterpret_cast<Vector<T, size> *>(line.data + at);
    }

    int at;
    bool is_end; // Known when compiling, so that other vectors have no masks.
};
