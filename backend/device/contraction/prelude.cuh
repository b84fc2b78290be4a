// What a generated contraction may use to state its `Schedule`, `Arguments` and `Algorithm`.
#pragma once
#include "abi/contraction_params.h"
#include "instructions/grid.cuh"
#include "maths.cuh"

using sylvite::abi::ContractionParams;
using sylvite::abi::Matrix;
using sylvite::abi::max_batch_dims;
using sylvite::abi::OperandParams;
using sylvite::abi::Pass;
using sylvite::abi::Store;

/// How an operand lies in shared memory.
template <class Type, bool is_transposed = false>
struct Form {
    using Element = Type;
    static constexpr bool transposed = is_transposed;
};

/// The forms that a kernel has a main loop for. The launch picks one, so one epilogue serves them all.
template <class First, class Second = First>
struct Forms {
    using Usual = First;
    static constexpr int element_bytes = sizeof(typename First::Element);

    template <class Body>
    static INLINE void with(int form, Body body) {
        if (same<First, Second> || form == 0) {
            body(First{});
        } else {
            body(Second{});
        }
    }
};

struct Batch {
    int at[max_batch_dims];
};

/// A tile's first output.
struct Place {
    int m, n;
    Batch batch;
};

/// A load whose address is linear in the output's coordinates.
template <class T>
struct Plane {
    const T *data;
    i64 m_stride, n_stride;

    INLINE const T *at(int m, int n) const { return data + m * m_stride + n * n_stride; }
    template <int count>
    INLINE bool holds_vectors() const {
        return n_stride == 1 && (u64(data) | m_stride * sizeof(T)) % (count * sizeof(T)) == 0;
    }
};

template <class T>
INLINE u32 to_term(T value) {
    return reinterpret<Bits<sizeof(T)>>(value);
}

template <class T>
INLINE T from_term(u32 term) {
    return reinterpret<T>(Bits<sizeof(T)>(term));
}

/// The first element of one batch's matrix.
template <int batch_dims, class T>
INLINE T *batch_data(const Matrix &matrix, const Batch &batch) {
    if (batch_dims > 0 && matrix.pointers) return reinterpret_cast<T *const *>(matrix.pointers)[batch.at[0]];
    T *data = reinterpret_cast<T *>(matrix.data);
    EACH (d, batch_dims) data += batch.at[d] * matrix.batch_stride[d];
    return data;
}

template <int batch_dims>
INLINE Batch unflatten_batch(u32 index, const int (&extents)[max_batch_dims]) {
    Batch batch = {};
    if (index == 0) return batch;
    EACH (d, batch_dims) batch.at[d] = index % extents[d], index /= extents[d];
    return batch;
}
