// Adds one step's products, times their scales, to FP32 sums that lie in fragments.
#pragma once
#include "contraction/producers.cuh"

/// A thread's scales for one step, in a warp that has `blocks` runs of 16 rows, `block_pitch` apart. Where a run of
/// columns has one scale, it is multiplied into those of the rows.
template <int blocks, int block_pitch>
struct FragmentScales {
    static constexpr bool per_column = Columns::scale_span == 1;
    static constexpr int span = Columns::scale_span > 1 ? Columns::scale_span : Columns::size;
    float of[blocks][2][Columns::size / span];

    INLINE void load(const StageScales &scales, int first_row) {
        EACH (block, blocks)
            EACH (half, 2)
                EACH (run, Columns::size / span)
                    of[block][half][run] =
                        scales.of_row(first_row + block * block_pitch + lane_index() / 4 + half * 8) *
                        (per_column ? 1 : scales.of_column_pair(run * span / 8).x);
    }

    /// For `columns` from `first_column` on. The scales are multiplied first, so that every variant rounds alike.
    template <int columns>
    INLINE void promote(const StageScales &scales, int block, int first_column, const float *products,
                        float *sums) const {
        EACH (i, columns / 2) {
            const int block_of_8 = first_column / 8 + i / 4;
            float scale = has_scales ? of[block][i / 2 % 2][block_of_8 * 8 / span] : 1.0f;
            if constexpr (per_column) {
                const float2 pair = scales.of_column_pair(block_of_8);
                scale *= i % 2 ? pair.y : pair.x;
            }
            sums[first_column / 2 + i] = fmaf(products[i], scale, sums[first_column / 2 + i]);
        }
    }
};
