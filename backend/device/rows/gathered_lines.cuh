// Loads a line that the host could not vouch for, since its start is worked out in the kernel, or it is transposed.
#pragma once
#include "rows/aligned_chunk.cuh"
#include "rows/elements.cuh"

/// Only the columns from `begin` to `end` are read, and the others are left as they are. One that `is_transposed` must
/// be read whole.
template <bool is_shared, bool is_transposed, class T, int size, int count>
INLINE void load_gathered(const AlignedChunk<size, count> &chunk, const T *origin, i64 stride, int begin, int end,
                          Held<T, AlignedChunk<size, count>> &to) {
    end = chunk.w < chunk.w_end ? min(end, chunk.u_end) : 0;
    if (stride == 1 && u64(origin) % alignof(Vector<T, size>) == 0 && (begin | end) % size == 0) {
        EACH (v, count)
            if (const T *from = origin + chunk.u_of(v); chunk.u_of(v) >= begin && chunk.u_of(v) < end)
                to.vector[v] = is_shared ? *reinterpret_cast<const Vector<T, size> *>(from) : load_once<size>(from);
    } else if constexpr (is_transposed) {
        T elements[count][size];
        EACH (v, count) {
            const T *from = origin + chunk.u_at(v, 0) * stride;
            EACH (i, size) elements[v][i] = from[i * stride];
        }
        EACH (v, count) to.vector[v].set(elements[v]);
    } else {
        EACH (v, count) {
            const int first = chunk.u_of(v);
            to.vector[v] = load_elements<size>(origin + first * stride, stride, begin - first, end - first);
        }
    }
}
