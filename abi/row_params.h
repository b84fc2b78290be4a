// What the runtime hands a row kernel. Device code includes this too, so it uses no library.
#pragma once

namespace sylvite::abi {

constexpr int max_row_dims = 3;
constexpr int most_row_threads = 512;
constexpr int most_row_splits = 1024;    // Blocks that share a row.
constexpr int across_warps = 8;          // Of a block whose vectors lie across rows.
constexpr int strip_block_threads = 256; // At most, in a block that takes strips.
constexpr int tile_warps = 16;           // Of a block that reduces several rows at once.
constexpr int staged_block_threads = 128;
constexpr int most_staged_bytes = 96 << 10; // Of a block's shared memory. Every family has that much.
constexpr int most_interleaved_vectors = 4; // An aligned kernel with more skips those that a row leaves unused.

/// The most aligned vectors that a row can touch, wherever it starts.
constexpr int peeled_vectors(int columns, int vector_size) {
    return (columns + 2 * vector_size - 2) / vector_size;
}

/// The room that staged rows take for each line: 16-byte groups overhang them at both ends.
constexpr int staged_elements(int rows, int columns) {
    return (rows * columns + 31) & -16;
}

/// The room that transposed rows take for each column of each line, with overhangs and a shift.
constexpr int transposed_elements(int rows) {
    return rows + 48;
}

/// How a kernel's threads lie over the rows.
enum class Walk : int {
    held,      // Vectors along a row, which stays in the registers of some lanes, a block or a cluster.
    streamed,  // Vectors along a row, which is read again for each pass. Many blocks may share it.
    across,    // Vectors across neighbouring rows, for rows that are strided in memory.
    tiles,     // A block holds a tile of several rows, for reductions over two dimensions.
    strips,    // As across, but each launch shapes its blocks: for short rows, or few neighbours.
    staged,    // Vectors along short rows that lie end to end, which a block copies to shared memory as one piece.
    transposed // As streamed, for strided rows: each has one thread, whose vectors come through shared memory.
};

/// What a kernel may assume of the lines that it reads and writes by vectors.
enum class Alignment : int {
    any,
    peeled, // They are contiguous, and those that vary by row start equally far from a vector's alignment.
    aligned // They are contiguous, and start and end on it.
};

struct RowParams {
    int columns;
    int rows[max_row_dims];
    long long row_count;  // Of all the row dimensions together.
    unsigned groups;      // Of rows that a block takes together.
    unsigned first_group; // Of this launch. Rows that are held have only one.
    int splits;           // How many blocks share a row.
    int parts;            // How many blocks shared it in the earlier launches.
    int split_columns;    // How many columns each takes.
    int early_rows;       // Those that are brought into L2 while the previous kernel ends.
    int rows_ahead;       // If not 0, a block brings in the rows that are this far past its own.
    int has_ends;         // Some rows do not start or end on a vector's alignment.
    /// With splits and no cluster there is one launch for each level of reductions, and a last for the outputs.
    /// Otherwise this is -1.
    int level;
    int column_threads; // How many threads of a block share a strip: a power of two.
    long long partials;
};

} // namespace sylvite::abi
