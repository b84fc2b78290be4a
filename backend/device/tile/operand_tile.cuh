// An operand's tile for one step of k, as it lies in shared memory.
#pragma once
#include "tile/coordinates.cuh"

using sylvite::abi::OperandParams;

template <class Type, bool is_transposed = false>
struct Format {
    using Element = Type;
    static constexpr bool transposed = is_transposed;
};

/// The formats that a kernel has a main loop for. The launch picks one, so one epilogue serves them all.
template <class First, class Second = First>
struct Formats {
    using Usual = First;
    static constexpr int element_bytes = sizeof(typename First::Element);
    static constexpr bool may_be_transposed = Second::transposed;

    template <class Body>
    static INLINE void with(int format, Body body) {
        if (same<First, Second> || format == 0) {
            body(First{});
        } else {
            body(Second{});
        }
    }
};

struct OperandShape {
    Axis axis; // Of the output, along which its rows lie.
    int k;
    int batch_dims = 0;
    int parts = 1;          // The tile holds equal runs of rows from this many matrices, one for each product.
    bool is_halved = false; // Each block of a pair holds its own half of the tile.
    int scale_span = 0;     // How many neighbouring rows have the same scale along k, or 0 if there is none.
    bool has_lines = false; // Its k goes in lines of whole steps, which lie apart.
};

template <class AnyFormats, class AnySide, OperandShape shape>
struct OperandTile {
    using Formats = AnyFormats;
    using Side = AnySide;
    static constexpr Axis axis = shape.axis;
    static constexpr int k = shape.k, batch_dims = shape.batch_dims;
    static constexpr int size = Side::size, parts = shape.parts, part_size = size / parts;
    static constexpr int element_bytes = Formats::element_bytes, row_bytes = k * element_bytes;
    static constexpr bool is_halved = shape.is_halved, has_lines = shape.has_lines;
    static constexpr int bytes = size * row_bytes / (is_halved ? 2 : 1);
    static constexpr int scale_span = shape.scale_span, scales = scale_span ? size / at_least(scale_span, 1) : 0;

    /// The same tile in the operand's views, which may hold only a part of it.
    static INLINE int first_in_view(const OperandParams &operand, const TileCoord &coord) {
        return coord.along(axis) - operand.corner.row;
    }
    static INLINE Batch batch_in_view(const OperandParams &operand, const TileCoord &coord) {
        Batch batch = coord.batch;
        EACH (d, batch_dims) batch.at[d] -= operand.corner.batch[d];
        return batch;
    }
};

/// The formats of the operands along the matrix instruction's rows and columns.
struct FormatChoice {
    int rows, columns;
};

template <class Rows, class Columns, class Body>
INLINE void with_formats(FormatChoice choice, Body body) {
    Rows::Formats::with(choice.rows, [&](auto rows) INLINE_LAMBDA {
        Columns::Formats::with(choice.columns, [&](auto columns) INLINE_LAMBDA { body(rows, columns); });
    });
}
