// Loads a line that the host could not vouch for, since its start is worked out in the kernel.
#pragma once
#include "rows/aligned_chunk.cuh"

/// Only the columns from `begin` to `end` are read, and the others are left as they are.
template <bool is_shared, class T, int size, int count>
INLINE void load_gathered(const AlignedChunk<size, count> &chunk, const T *origin, i64 stride, int begin, int end,
                          Held<T, AlignedChunk<size, count>> &to) {
    end = chunk.w < chunk.w_end ? min(end, chunk.u_end) : 0;
    if (stride == 1 && u64(origin) % alignof(Vector<T, size>) == 0 && (begin | end) % size == 0) {
        EACH (v, count)
            if (const T *from = origin + chunk.u_of(v); chunk.u_of(v) >= begin && chunk.u_of(v) < end)
                to.vector[v] = is_shared ? *reinterpret_cast<const Vector<T, size> *>(from) : load_once<size>(from);
        return;
    }
    EACH (v, count) {
        Bits<sizeof(T)> elements[size];
        EACH (i, size) {
            const int column = chunk.u_of(v) + i;
            elements[i] = column >= begin && column < end ? reinterpret<Bits<sizeof(T)>>(origin[column * stride]) : 0;
        }
        to.vector[v].set(elements);
    }
}
