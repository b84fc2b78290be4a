// Which row and column each register of an accumulator holds. Every multiplier leaves 16 rows in a warp this way.
#pragma once
#include "instructions/shared_memory.cuh"

/// A lane's element `i` lies at (`lane_row()` + `row(i)`, `lane_column()` + `column(i)`).
template <int width>
struct Fragment {
    static constexpr int columns = width, size = columns / 2;
    static constexpr int row(int i) { return i / 2 % 2 * 8; }
    static constexpr int column(int i) { return i / 4 * 8 + i % 2; }
    static INLINE int lane_row() { return lane_index() / 4; }
    static INLINE int lane_column() { return lane_index() % 4 * 2; }
};

/// Some columns of a tile's fragments.
struct ColumnRange {
    int begin, end;

    INLINE bool holds(int column) const { return column >= begin && column < end; }
};

/// A thread's part of `blocks` fragments. Several products lie side by side in each.
template <int blocks, int columns>
using Accumulator = float[blocks][columns / 2];

template <int blocks, int size>
INLINE void clear(float (&accumulator)[blocks][size]) {
    EACH (block, blocks)
        EACH (i, size) accumulator[block][i] = 0;
}

/// Copies the same run of columns of each of the epilogue's sums: its products, and then their neighbouring columns.
/// Runs are counted along each block in turn. Registers can't be indexed, so a rolled loop finds its run by a search
/// over constants.
template <class Epilogue, int first = 0, int end = -1, int sums, int size, int blocks, int per_block>
INLINE void pick_columns(float (&to)[sums][size], const float (&accumulator)[blocks][per_block], int run,
                         bool is_constant) {
    constexpr int per_product = per_block / Epilogue::products, runs = per_product / size, middle = (first + end) / 2;
    if constexpr (end < 0) {
        pick_columns<Epilogue, 0, blocks * runs>(to, accumulator, run, is_constant);
    } else if constexpr (end - first == 1) {
        EACH (sum, sums)
            EACH (i, size) {
                int own = first % runs * size + i;
                if (sum >= Epilogue::products) {
                    const int column = Epilogue::column_of(sum, Fragment<8>::column(own));
                    own = column / 8 * 4 + (i & 2) + column % 2;
                }
                to[sum][i] = accumulator[first / runs][Epilogue::product_of(sum) * per_product + own];
                // Without this the search becomes a select over every register.
                if (!is_constant) asm volatile("" : "+f"(to[sum][i]));
            }
    } else if (run < middle) {
        pick_columns<Epilogue, first, middle>(to, accumulator, run, is_constant);
    } else {
        pick_columns<Epilogue, middle, end>(to, accumulator, run, is_constant);
    }
}
