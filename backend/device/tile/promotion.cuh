// Adds one step's products, times their scales, to an FP32 accumulator that lies in fragments.
#pragma once
#include "instructions/shared_memory.cuh"

/// A thread's scales for one step, in a warp that has `blocks` runs of 16 rows, `block_pitch` apart. Where a run of
/// columns has one scale, it is multiplied into those of the rows.
template <class Stages, int blocks, int block_pitch>
struct FragmentScales {
    using Columns = typename Stages::Columns;
    static constexpr bool per_column = Columns::scale_span == 1;
    static constexpr int span = Columns::scale_span > 1 ? Columns::scale_span : Columns::size;
    /// A thread has two rows of each run, which often share a scale.
    static constexpr int halves = Stages::Rows::scale_span % 16 == 0 ? 1 : 2;
    float of[blocks][halves][Columns::size / span];

    INLINE void load(const typename Stages::Scales &scales, int first_row) {
        EACH (block, blocks)
            EACH (half, halves)
                EACH (run, Columns::size / span)
                    of[block][half][run] =
                        scales.of_row(first_row + block * block_pitch + lane_index() / 4 + half * 8) *
                        (per_column ? 1 : scales.of_column_pair(run * span / 8).x);
    }

    /// For `columns` from `first_column` on. The scales are multiplied first, so that every variant rounds alike.
    template <int columns>
    INLINE void promote(const typename Stages::Scales &scales, int block, int first_column, const float *products,
                        float *accumulator) const {
        EACH (i, columns / 2) {
            const int block_of_8 = first_column / 8 + i / 4;
            float scale = of[block][i / 2 % halves][block_of_8 * 8 / span];
            if constexpr (per_column) {
                const float2 pair = scales.of_column_pair(block_of_8);
                scale *= i % 2 ? pair.y : pair.x;
            }
            float &total = accumulator[first_column / 2 + i];
            total = Stages::has_scales ? fmaf(products[i], scale, total) : total + products[i];
        }
    }
};
