// One warp's part of a tile, multiplied by mma.sync from swizzled stages in shared memory.
#pragma once
#include "contraction/gather_epilogue.cuh"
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
                mma<RowType, ColumnType, Schedule::full_rate_fp8>(sums[r] + 4 * c, rows[r], columns[c / 2][c % 2],
                                                                  columns[c / 2][c % 2 + 2]);
            }
    }

private:
    template <class Fp8>
    static INLINE void widen(u32 (&to)[4], const u32 *codes) {
        EACH (i, 4) to[i] = widen_pair<f16, Fp8>(u16(codes[i % 2] >> (i / 2 * 16)));
    }

    template <class Side, class Form>
    static INLINE void load_block(u32 (&to)[4], const u8 *tile, int first_row, int slice) {
        if constexpr (sizeof(typename Form::Element) == 1 && !both_fp8) {
            load_widened<Wide, typename Form::Element, Side::row_bytes>(to, tile, first_row, slice * 16);
        } else {
            // An instruction's operand must lie in adjacent registers, and a column operand is both halves of k.
            constexpr bool k_first = same<Side, Columns>;
            const int lane = lane_index(), row_half = k_first ? lane / 16 : lane / 8 % 2,
                      k_half = k_first ? lane / 8 % 2 : lane / 16;
            u32 loaded[4];
            if constexpr (Form::transposed) {
                // TMA leaves a run of boxes, each 64 rows wide.
                constexpr int box_rows = Schedule::uses_tma ? 64 : Side::size, row_bytes = box_rows * 2;
                const int box = Schedule::uses_tma ? first_row / box_rows : 0;
                const int within =
                    swizzled<row_bytes>(lane % 8 + k_half * 8, (first_row - box * box_rows) * 2 + row_half * 16);
                load_matrices<true>(loaded, tile + (box * Schedule::tile_k + slice * 16) * row_bytes + within);
            } else {
                const int within = swizzled<Side::row_bytes>(lane % 8 + row_half * 8, slice * 32 + k_half * 16);
                load_matrices<false>(loaded, tile + first_row * Side::row_bytes + within);
            }
            EACH (i, 4) to[i] = loaded[k_first ? i % 2 * 2 + i / 2 : i];
        }
    }
};

/// The scales of a thread's rows and columns for one step.
struct WarpScales {
    static constexpr int span = Columns::scale_span == 0                  ? warp_columns
                                : Columns::scale_span % warp_columns == 0 ? warp_columns
                                                                          : 1;
    static constexpr int row_count = 2 * row_blocks, column_count = span == 1 ? warp_columns / 4 : 1;
    float rows[row_count], columns[column_count];

    INLINE void load(const ContractionParams &p, const Arguments &args, const Place &place, int first_row,
                     int first_column, int step) {
        int row[row_count], column[column_count], row_step[row_count], column_step[column_count];
        EACH (i, row_count) row[i] = first_row + i * 8 + lane_index() / 4, row_step[i] = step;
        EACH (i, column_count)
            column[i] = first_column + (span == 1 ? i / 2 * 8 + lane_index() % 4 * 2 + i % 2 : 0),
            column_step[i] = step;
        Rows::load_scales(p, args, place, row, row_step, rows);
        Columns::load_scales(p, args, place, column, column_step, columns);
    }

    INLINE void promote(WarpSums &sums, const WarpSums &partial) const {
        EACH (block, row_blocks)
            EACH (i, warp_columns / 2) {
                const float scale = rows[2 * block + i / 2 % 2] * columns[span == 1 ? i / 4 * 2 + i % 2 : 0];
                sums[block][i] = fmaf(partial[block][i], scale, sums[block][i]);
            }
    }
};

/// A warp's place in the tile, and its sums.
class WarpTile {
public:
    INLINE explicit WarpTile(int warp)
        : first_row(warp % Schedule::warps_m * warp_rows), first_column(warp / Schedule::warps_m * warp_columns) {
        clear(sums);
    }

    INLINE void begin_step(const ContractionParams &p, const Arguments &args, const Place &place, int step) {
        if constexpr (Schedule::promotes) clear(partial), scales.load(p, args, place, first_row, first_column, step);
    }
    template <class AnyFragments>
    INLINE void add(const AnyFragments &fragments) {
        fragments.multiply_into(Schedule::promotes ? partial : sums);
    }
    INLINE void end_step() {
        if constexpr (Schedule::promotes) scales.promote(sums, partial);
    }

    INLINE void put_into(SumTile &tile) const {
        EACH (block, row_blocks) tile.put(sums[block], first_row + block * 16, first_column);
    }

    const int first_row, first_column;

private:
    WarpSums sums, partial;
    WarpScales scales;
};
