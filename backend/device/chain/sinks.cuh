// Where a tile's sums go: through the printed epilogue to the outputs, or to scratch memory if the tile is split.
#pragma once
#include "chain/quad.cuh"
#include "chain/scheduler.cuh"
#include "chain/totals.cuh"
#include "tile/fragment.cuh"

/// A branch would keep the compiler from overlapping one run's shuffles with the next.
INLINE void store_if(bool is_wanted, void *to, uint4 words) {
    asm volatile(
        "{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.global.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(
            int(is_wanted)),
        "l"(to), "r"(words.x), "r"(words.y), "r"(words.z), "r"(words.w));
}

/// Among four lanes, word i of lane j becomes word j of lane i.
INLINE uint4 transpose_in_quad(const u32 *from) {
    u32 words[4] = {from[0], from[1], from[2], from[3]};
    EACH (bit, 2) {
        const bool is_upper = lane_index() >> bit & 1;
        EACH (low, 4) {
            const int high = low | 1 << bit;
            if (low == high) continue;
            const u32 received = __shfl_xor_sync(~0u, is_upper ? words[low] : words[high], 1 << bit);
            words[low] = is_upper ? received : words[low];
            words[high] = is_upper ? words[high] : received;
        }
    }
    return {words[0], words[1], words[2], words[3]};
}

/// Takes one row of a fragment. The whole warp calls it.
struct FragmentRowStore {
    bool is_wanted;
    int first_column;

    template <class T, int size>
    INLINE void operator()(const Packed<sizeof(T), size> &values, T *row, i64 stride, int columns) const {
        columns = is_wanted ? columns - first_column : 0;
        row += first_column * stride;
        if constexpr (sizeof(T) == 2) {
            if (__all_sync(~0u, stride == 1 && (u64(row) | columns * 2) % 16 == 0)) {
                EACH (run, size / 8) {
                    const int column = run * 32 + lane_index() % 4 * 8;
                    store_if(column < columns, row + column, transpose_in_quad(values.word + 4 * run));
                }
                return;
            }
        }
        row += lane_index() % 4 * 2 * stride;
        columns -= lane_index() % 4 * 2;
        EACH (i, size) {
            if (i / 2 * 8 + i % 2 < columns) *row = values.template get<T>(i);
            row += (i % 2 ? 7 : 1) * stride;
        }
    }
};

INLINE float *partial_row(const sylvite::abi::KeySplitParams &split, int slot, int row) {
    return reinterpret_cast<float *>(split.partials) + (slot * split.slot_rows + row) * split.pitch;
}

/// `first_row` is the warp's, in the tile.
template <class Algorithm, int count>
INLINE void finish_tile(const RowTiles<Algorithm> &tiles, const Work &work, int first_row,
                        const TwoRows<Totals<Algorithm::folds>> &both, const float (&sums)[count],
                        int first_column = 0) {
    using Sums = Fragment<2 * count>;
    const int rows = work.tile.rows - first_row, slot = work.slot;
    if (rows <= 0) return;
    const auto for_each_row = [&](auto finish) INLINE_LAMBDA {
        EACH (r, 2) {
            if (r > 0 && rows <= 8) break;
            int column[count / 2];
            float own[count / 2];
            EACH (i, count / 2) {
                column[i] = first_column + i / 2 * 8 + i % 2 + Sums::lane_column();
                own[i] = sums[i / 2 * 4 + 2 * r + i % 2];
            }
            finish(r, Sums::lane_row() + 8 * r, column, own);
        }
    };
    if (slot >= 0) {
        return for_each_row([&](int r, int row, const auto &column, const auto &own) INLINE_LAMBDA {
            if (row >= rows) return;
            float *to = partial_row(tiles.p.split, slot, first_row + row);
            if (Sums::lane_column() == 0) *reinterpret_cast<Totals<Algorithm::folds> *>(to) = both.of_row[r];
            EACH (pair, count / 4)
                *reinterpret_cast<float2 *>(to + sylvite::abi::partial_totals + column[2 * pair]) = {own[2 * pair],
                                                                                                     own[2 * pair + 1]};
        });
    }
    const int own_index = Sums::lane_row() + 8 * own_half();
    const Row own_row = tiles.row(work.tile, first_row + own_index);
    TwoRows<Row> both_rows = {};
    EACH (r, 2)
        EACH (d, Algorithm::dims) both_rows.of_row[r].at[d] = __shfl_sync(~0u, own_row.at[d], r, 4);
    for_each_row([&](int r, int row, const auto &column, const auto &own) INLINE_LAMBDA {
        tiles.algorithm.finish_columns(both_rows.of_row[r], both.of_row[r], column, own,
                                       FragmentRowStore{row < rows, first_column});
    });
    Totals<Algorithm::folds> own_totals = both.of_row[0];
    if (own_half()) own_totals = both.of_row[1];
    if (own_index < rows && lane_index() % 4 < 2 && first_column == 0) tiles.algorithm.finish_row(own_row, own_totals);
}
