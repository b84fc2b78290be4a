// Finished outputs, staged in shared memory on their way to global memory.
#pragma once
#include "tile/output_tile.cuh"

/// `height` of m by `width` of n, swizzled as TMA reads them.
template <class Element, int height, int width>
struct OutputChunk {
    static constexpr int element_bytes = sizeof(Element), row_bytes = width * element_bytes;
    alignas(16) u8 bytes[height * row_bytes];

    INLINE u8 *at(int row, int column) { return bytes + swizzled<row_bytes>(row, column * element_bytes); }

    /// A warp stores the first `rows` by `columns` at `m` and `n`, without TMA.
    template <class Output>
    INLINE void copy_out(const Output &out, const Batch &batch, int m, int n, int rows, int columns) {
        if constexpr (Output::is_nested) {
            scatter(out, batch, m, n, rows, columns);
        } else {
            copy_rows(out.p, out.at(batch, m, n), rows, columns);
        }
    }

private:
    static constexpr int per_vector = 16 / element_bytes, vectors = row_bytes / 16;

    template <class Output>
    INLINE void scatter(const Output &out, const Batch &batch, int m, int n, int rows, int columns) {
        if (out.p.store != Store::by_element && columns % per_vector == 0) {
            const int column = lane_index() % vectors * per_vector;
            EACH (pass, divide_up(height * vectors, 32)) {
                const int row = pass * 32 / vectors + lane_index() / vectors;
                if (row < rows && column < columns)
                    *reinterpret_cast<uint4 *>(out.at(batch, m + row, n + column)) = vector_at(row, column);
            }
        } else {
#pragma unroll 1
            for (int i = lane_index(); i < rows * width; i += 32)
                if (i % width < columns)
                    *out.at(batch, m + i / width, n + i % width) = element_at(i / width, i % width);
        }
    }

    INLINE void copy_rows(const OutputParams &p, Element *out, int rows, int columns) {
        const int lane = lane_index();
        if (p.store != Store::by_element && columns % per_vector == 0) {
            const int column = lane % vectors * per_vector;
#pragma unroll 1
            for (int row = lane / vectors; row < rows && column < columns; row += 32 / vectors)
                *reinterpret_cast<uint4 *>(out + row * p.matrix.outer_stride + column) = vector_at(row, column);
        } else if (p.matrix.inner_stride == 1) {
#pragma unroll 1
            for (int row = lane / vectors; row < rows; row += 32 / vectors)
                copy_unaligned_row(out + row * p.matrix.outer_stride, row, columns);
        } else {
#pragma unroll 1
            for (int column = lane / height; column < columns && lane % height < rows; column += 32 / height)
                out[lane % height * p.matrix.outer_stride + column * p.matrix.inner_stride] =
                    element_at(lane % height, column);
        }
    }

    INLINE uint4 vector_at(int row, int column) { return *reinterpret_cast<const uint4 *>(at(row, column)); }
    INLINE Element element_at(int row, int column) { return *reinterpret_cast<const Element *>(at(row, column)); }

    /// The 16 bytes that start `skipped` bytes into a pair of vectors.
    static INLINE uint4 shifted(uint4 low, uint4 high, u32 skipped) {
        u32 w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
        EACH (i, 6) w[i] = skipped & 8 ? w[i + 2] : w[i];
        EACH (i, 5) w[i] = skipped & 4 ? w[i + 1] : w[i];
        EACH (i, 4) w[i] = __funnelshift_r(w[i], w[i + 1], skipped * 8);
        return {w[0], w[1], w[2], w[3]};
    }

    /// The row's lanes take one aligned vector of global memory each, and share the elements before and after those.
    INLINE void copy_unaligned_row(Element *to, int row, int columns) {
        const int lane = lane_index() % vectors, head = -u32(u64(to)) % 16 / element_bytes;
        const int first = lane * per_vector, whole = max(columns - head, 0) / per_vector * per_vector;
        if (first < whole)
            *reinterpret_cast<uint4 *>(to + head + first) =
                shifted(vector_at(row, first), vector_at(row, (first + per_vector) % width), head * element_bytes);
#pragma unroll 1
        for (int end = lane; end < columns - whole; end += vectors) {
            const int column = end < head ? end : end + whole;
            to[column] = element_at(row, column);
        }
    }
};
