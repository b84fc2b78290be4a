// One warp's part of a tile, multiplied by mma.sync from swizzled stages in shared memory.
#pragma once
#include "contraction/tiles.cuh"
#include "instructions/mma.cuh"

constexpr int warp_rows = Rows::size / Schedule::warps_m, warp_columns = Columns::size / Schedule::warps_n;
constexpr int row_blocks = warp_rows / 16, column_blocks = warp_columns / 16;
constexpr bool both_fp8 = Rows::Forms::element_bytes == 1 && Columns::Forms::element_bytes == 1;
constexpr int slice_k = both_fp8 ? 32 : 16, slices = Schedule::tile_k / slice_k;

using WarpSums = float[row_blocks][warp_columns / 2];

INLINE void clear(WarpSums &sums) {
    EACH (block, row_blocks)
        EACH (i, warp_columns / 2) sums[block][i] = 0;
}

/// A warp's operands for one slice of k. A fragment is 16 rows: low and high rows at low k, then at high k.
template <class RowForm, class ColumnForm>
struct Fragments {
    using Row = typename RowForm::Element;
    using Column = typename ColumnForm::Element;
    using Wide = Either<sizeof(Row) == 2, Row, Either<sizeof(Column) == 2, Column, f16>>;

    u32 rows[row_blocks][4], columns[column_blocks][4];

    INLINE void load(const u8 *row_tile, const u8 *column_tile, int first_row, int first_column, int slice) {
        EACH (block, row_blocks) load_block<Rows, RowForm>(rows[block], row_tile, first_row + block * 16, slice);
        EACH (block, column_blocks)
            load_block<Columns, ColumnForm>(columns[block], column_tile, first_column + block * 16, slice);
    }

    INLINE void multiply_into(WarpSums &sums) const {
        if constexpr (!both_fp8) {
            multiply<Wide, Wide>(sums);
        } else if constexpr (Schedule::native_fp8) {
            multiply<Row, Column>(sums);
        } else {
            // This reorders k, in the same way for both operands.
            EACH (half, 2) {
                Fragments wide;
                EACH (block, row_blocks) widen<Row>(wide.rows[block], rows[block] + 2 * half);
                EACH (block, column_blocks) widen<Column>(wide.columns[block], columns[block] + 2 * half);
                wide.template multiply<f16, f16>(sums);
            }
        }
    }

    template <class RowType, class ColumnType>
    INLINE void multiply(WarpSums &sums) const {
        EACH (r, row_blocks)
            EACH (step, 2 * column_blocks) {
                const int c = r % 2 ? 2 * column_blocks - 1 - step : step; // Back and forth reuses an operand.
                mma<RowType, ColumnType>(sums[r] + 4 * c, rows[r], columns[c / 2][c % 2], columns[c / 2][c % 2 + 2]);
            }
    }

private:
    template <class Fp8>
    static INLINE void widen(u32 (&to)[4], const u32 *codes) {
        EACH (i, 4) to[i] = widen_pair<f16, Fp8>(u16(codes[i % 2] >> (i / 2 * 16)));
    }

    template <class Side, class Form>
    static INLINE void load_block(u32 (&to)[4], const u8 *tile, int first_row, int slice) {
        const int lane = lane_index();
        if constexpr (Form::transposed) {
            constexpr int row_bytes = Side::size * 2;
            const int within = swizzled<row_bytes>(lane % 8 + lane / 16 * 8, first_row * 2 + lane / 8 % 2 * 16);
            load_matrices<true>(to, tile + slice * 16 * row_bytes + within);
        } else if constexpr (sizeof(typename Form::Element) == 1 && !both_fp8) {
            load_widened<Wide, typename Form::Element, Side::row_bytes>(to, tile, first_row, slice * 16);
        } else {
            const int within = swizzled<Side::row_bytes>(lane % 16, slice * 32 + lane / 16 * 16);
            load_matrices<false>(to, tile + first_row * Side::row_bytes + within);
        }
    }
};

/// The scales of a thread's rows and columns for one step.
struct WarpScales {
    static constexpr int span = Columns::scale_span == 0                  ? warp_columns
                                : Columns::scale_span % warp_columns == 0 ? warp_columns
                                                                          : 1;
    float rows[row_blocks][2], columns[span == 1 ? warp_columns / 4 : 1];

    /// The arguments give the scale of a row, and of a column, of the tile.
    template <class OfRow, class OfColumn>
    INLINE void load(int first_row, int first_column, OfRow of_row, OfColumn of_column) {
        const int lane = lane_index();
        EACH (block, row_blocks)
            EACH (half, 2) rows[block][half] = Rows::scales ? of_row(first_row + block * 16 + half * 8 + lane / 4) : 1;
        if constexpr (span == 1) {
            EACH (i, warp_columns / 4) columns[i] = of_column(first_column + i / 2 * 8 + lane % 4 * 2 + i % 2);
        } else {
            columns[0] = Columns::scales ? of_column(first_column) : 1;
        }
    }

    INLINE void promote(WarpSums &sums, const WarpSums &partial) const {
        EACH (block, row_blocks)
            EACH (i, warp_columns / 2) {
                const float scale = rows[block][i / 2 % 2] * columns[span == 1 ? i / 4 * 2 + i % 2 : 0];
                sums[block][i] = fmaf(partial[block][i], scale, sums[block][i]);
            }
    }
};
