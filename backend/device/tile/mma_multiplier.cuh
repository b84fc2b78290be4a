// One warp's part of a tile, multiplied by mma.sync from swizzled stages in shared memory.
#pragma once
#include "instructions/mma.cuh"
#include "tile/fragment.cuh"

struct MmaShape {
    int warps_m, warps_n;
    bool promotes = false;      // Each step's products are added to the accumulator in FP32.
    bool native_fp8 = false;    // Otherwise two FP8 operands are widened.
    bool full_rate_fp8 = false; // By the block-scaled instruction.
    bool reads_tma_boxes = false;
};

/// A warp's operands for one slice of k. A fragment is 16 rows: low and high rows at low k, then at high k.
template <class Rows, class Columns, MmaShape shape, class RowFormat, class ColumnFormat>
struct MmaOperands {
    using Row = typename RowFormat::Element;
    using Column = typename ColumnFormat::Element;
    using Wide = Either<sizeof(Row) >= 2, Row, Either<sizeof(Column) == 2, Column, f16>>;
    static constexpr int row_blocks = Rows::size / shape.warps_m / 16;
    static constexpr int column_blocks = Columns::size / shape.warps_n / 16;
    static constexpr bool both_8_bit = sizeof(Row) == 1 && sizeof(Column) == 1;
    static constexpr int slices = Rows::k * (both_8_bit ? 1 : sizeof(Wide)) / 32;

    u32 rows[row_blocks][4], columns[column_blocks][4];

    INLINE void load(const u8 *row_tile, const u8 *column_tile, int first_row, int first_column, int slice) {
        EACH (block, row_blocks) load_block<Rows, RowFormat>(rows[block], row_tile, first_row + block * 16, slice);
        EACH (block, column_blocks)
            load_block<Columns, ColumnFormat>(columns[block], column_tile, first_column + block * 16, slice);
    }

    INLINE void multiply_into(Accumulator<row_blocks, 16 * column_blocks> &accumulator) const {
        if constexpr (!both_8_bit) {
            multiply<Wide, Wide>(accumulator);
        } else if constexpr (shape.native_fp8) {
            multiply<Row, Column>(accumulator);
        } else {
            // This reorders k, in the same way for both operands.
            EACH (half, 2) {
                MmaOperands wide;
                EACH (block, row_blocks) widen<Row>(wide.rows[block], rows[block] + 2 * half);
                EACH (block, column_blocks) widen<Column>(wide.columns[block], columns[block] + 2 * half);
                wide.template multiply<f16, f16>(accumulator);
            }
        }
    }

private:
    template <class RowType, class ColumnType>
    INLINE void multiply(Accumulator<row_blocks, 16 * column_blocks> &accumulator) const {
        EACH (r, row_blocks)
            EACH (step, 2 * column_blocks) {
                const int c = r % 2 ? 2 * column_blocks - 1 - step : step; // Back and forth reuses an operand.
                mma<RowType, ColumnType, shape.full_rate_fp8>(accumulator[r] + 4 * c, rows[r], columns[c / 2][c % 2],
                                                              columns[c / 2][c % 2 + 2]);
            }
    }

    template <class Fp8>
    static INLINE void widen(u32 (&to)[4], const u32 *codes) {
        EACH (i, 4) to[i] = widen_pair<f16, Fp8>(u16(codes[i % 2] >> (i / 2 * 16)));
    }

    template <class Tile, class Format>
    static INLINE void load_block(u32 (&to)[4], const u8 *tile, int first_row, int slice) {
        if constexpr (sizeof(typename Format::Element) == 1 && !both_8_bit) {
            load_widened<Wide, typename Format::Element, Tile::row_bytes>(to, tile, first_row, slice * 16);
        } else {
            // An instruction's operand must lie in adjacent registers, and a column operand is both halves of k.
            constexpr bool k_first = same<Tile, Columns>;
            const int lane = lane_index(), row_half = k_first ? lane / 16 : lane / 8 % 2,
                      k_half = k_first ? lane / 8 % 2 : lane / 16;
            u32 loaded[4];
            if constexpr (Format::transposed) {
                // TMA leaves a run of boxes, each 64 rows wide.
                constexpr int box_rows = shape.reads_tma_boxes ? 64 : Tile::size, row_bytes = box_rows * 2;
                const int box = shape.reads_tma_boxes ? first_row / box_rows : 0;
                const int within =
                    swizzled<row_bytes>(lane % 8 + k_half * 8, (first_row - box * box_rows) * 2 + row_half * 16);
                load_matrices<true>(loaded, tile + (box * Tile::k + slice * 16) * row_bytes + within);
            } else {
                const int within = swizzled<Tile::row_bytes>(lane % 8 + row_half * 8, slice * 32 + k_half * 16);
                load_matrices<false>(loaded, tile + first_row * Tile::row_bytes + within);
            }
            EACH (i, 4) to[i] = loaded[k_first ? i % 2 * 2 + i / 2 : i];
        }
    }
};

/// A step is `begin_step`, an `add` of each slice's operands, and `end_step`.
template <class Rows, class Columns, MmaShape shape>
class MmaMultiplier {
public:
    template <class RowFormat, class ColumnFormat>
    using Operands = MmaOperands<Rows, Columns, shape, RowFormat, ColumnFormat>;
    static constexpr int threads = 32 * shape.warps_m * shape.warps_n;

    INLINE explicit MmaMultiplier(int warp)
        : first_row(warp % shape.warps_m * warp_rows), first_column(warp / shape.warps_m * warp_columns) {
        clear(accumulator);
    }

    /// The warp reads its own scales, from global memory.
    template <class Scales>
    INLINE void begin_step(const Scales &scales, int step) {
        if constexpr (shape.promotes) {
            clear(partial);
            load_scales(scales, step);
        }
    }

    template <class AnyOperands>
    INLINE void add(const AnyOperands &operands) {
        operands.multiply_into(shape.promotes ? partial : accumulator);
    }

    INLINE void end_step() {
        if constexpr (shape.promotes) {
            EACH (block, blocks)
                EACH (i, warp_columns / 2) {
                    const float scale =
                        row_scales[2 * block + i / 2 % 2] * column_scales[per_column ? i / 4 * 2 + i % 2 : 0];
                    accumulator[block][i] = fmaf(partial[block][i], scale, accumulator[block][i]);
                }
        }
    }

    template <class Tile>
    INLINE void put_into(Tile &tile) const {
        EACH (block, blocks) tile.put(accumulator[block], first_row + block * 16, first_column);
    }

    const int first_row, first_column;

private:
    static constexpr int warp_rows = Rows::size / shape.warps_m, warp_columns = Columns::size / shape.warps_n;
    static constexpr int blocks = warp_rows / 16;
    static constexpr bool per_column = Columns::scale_span % warp_columns != 0;
    static constexpr int row_count = 2 * blocks, column_count = per_column ? warp_columns / 4 : 1;

    template <class Scales>
    INLINE void load_scales(const Scales &scales, int step) {
        using Layout = Fragment<warp_columns>;
        int row[row_count], column[column_count], row_step[row_count], column_step[column_count];
        EACH (i, row_count) {
            row[i] = first_row + i * 8 + Layout::lane_row();
            row_step[i] = step;
        }
        EACH (i, column_count) {
            column[i] = first_column + (per_column ? i / 2 * 8 + Layout::lane_column() + i % 2 : 0);
            column_step[i] = step;
        }
        scales.template load<Rows>(row, row_step, row_scales);
        scales.template load<Columns>(column, column_step, column_scales);
    }

    Accumulator<blocks, warp_columns> accumulator, partial;
    float row_scales[row_count], column_scales[column_count];
};
