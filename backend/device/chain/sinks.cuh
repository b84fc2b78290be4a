// Where a tile's sums go: through the printed epilogue to the outputs, or to scratch memory if the tile is split.
#pragma once
#include "chain/quad.cuh"
#include "chain/scheduler.cuh"
#include "chain/totals.cuh"
#include "tile/fragment.cuh"

/// Stores the `count` neighbours in `words`, or those that lie before the row's end.
template <class T, int count>
INLINE void store_run(T *to, i64 stride, int room, uint4 words) {
    if (count * sizeof(T) == 16 && stride == 1 && room >= count && u64(to) % 16 == 0) {
        *reinterpret_cast<uint4 *>(to) = words;
        return;
    }
#pragma unroll 1
    for (int left = min(count, room); left > 0; left--, to += stride) {
        constexpr int bits = 8 * sizeof(T);
        *to = reinterpret<T>(Bits<sizeof(T)>(words.x));
        words = {__funnelshift_rc(words.x, words.y, bits), __funnelshift_rc(words.y, words.z, bits),
                 __funnelshift_rc(words.z, words.w, bits), __funnelshift_rc(words.w, 0, bits)};
    }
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
            EACH (run, size / 8) {
                const int column = run * 32 + lane_index() % 4 * 8;
                store_run<T, 8>(row + column * stride, stride, columns - column,
                                transpose_in_quad(values.word + 4 * run));
            }
        } else {
            EACH (i, size) {
                const int column = i / 2 * 8 + i % 2 + lane_index() % 4 * 2;
                if (column < columns) row[column * stride] = values.template get<T>(i);
            }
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
    const bool leads_row = Sums::lane_column() == 0;
    EACH (r, 2) {
        if (8 * r >= rows) continue;
        const int row = Sums::lane_row() + 8 * r;
        const auto &totals = both.of_row[r];
        int column[count / 2];
        float own[count / 2];
        EACH (i, count / 2) {
            column[i] = first_column + i / 2 * 8 + i % 2 + Sums::lane_column();
            own[i] = sums[i / 2 * 4 + 2 * r + i % 2];
        }
        if (slot < 0) {
            const Row own_row = tiles.row(work.tile, first_row + row);
            tiles.algorithm.finish_columns(own_row, totals, column, own, FragmentRowStore{row < rows, first_column});
            if (row < rows && leads_row && first_column == 0) tiles.algorithm.finish_row(own_row, totals);
        } else if (row < rows) {
            float *to = partial_row(tiles.p.split, slot, first_row + row);
            if (leads_row) *reinterpret_cast<Totals<Algorithm::folds> *>(to) = totals;
            EACH (pair, count / 4)
                *reinterpret_cast<float2 *>(to + sylvite::abi::partial_totals + column[2 * pair]) = {own[2 * pair],
                                                                                                     own[2 * pair + 1]};
        }
    }
}
