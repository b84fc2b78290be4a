// Finishes the tiles that were split, a warp for each row. With no keys at all, it finishes every tile.
#pragma once
#include "chain/sinks.cuh"

struct RunStore {
    int column;

    template <class T>
    INLINE void operator()(const Packed<sizeof(T), 4> &values, T *row, i64 stride, int columns) const {
        EACH (i, 4)
            if (column + i < columns) row[(column + i) * stride] = values.template get<T>(i);
    }
};

/// Four neighbouring columns of a row.
template <class Algorithm>
INLINE void finish_run(const Algorithm &algorithm, const Row &row, const Totals<Algorithm::folds> &totals, int first,
                       const float (&sums)[4]) {
    const int columns[4] = {first, first + 1, first + 2, first + 3};
    algorithm.finish_columns(row, totals, columns, sums, RunStore{first});
    if (first == 0) algorithm.finish_row(row, totals);
}

template <class Algorithm>
INLINE Totals<Algorithm::folds> no_totals() {
    Totals<Algorithm::folds> totals = {minus_infinity()};
    EACH (fold, Algorithm::folds) totals.of_fold[fold] = identity_of(Algorithm::kind(fold));
    return totals;
}

/// Adds up to `at_once` parts. Their sums are asked for before their totals are needed.
template <class Algorithm, int at_once, class PartAt>
INLINE void merge_parts(int parts, PartAt part_at, int column, bool has_column, Totals<Algorithm::folds> &totals,
                        float (&sums)[4]) {
    constexpr int folds = Algorithm::folds;
    const int lane = lane_index() % at_once;
    const auto own = *reinterpret_cast<const Totals<folds> *>(part_at(min(lane, parts - 1)));
    float4 loaded[at_once];
    EACH (i, at_once)
        loaded[i] = i < parts && has_column
                        ? *reinterpret_cast<const float4 *>(part_at(i) + sylvite::abi::partial_totals + column)
                        : float4{};

    const float base =
        maximum(totals.base, fold_lanes(own.base, at_once, [](float a, float b) { return maximum(a, b); }));
    const auto correction = [&](float from) { return from == base ? 1.0f : quick_exp(from - base); };
    const float for_own = correction(own.base), for_earlier = correction(totals.base);
    totals.base = base;
    EACH (fold, folds) {
        const FoldKind kind = Algorithm::kind(fold);
        const bool corrects = kind == FoldKind::corrected_sum;
        const float term = lane < parts ? own.of_fold[fold] * (corrects ? for_own : 1.0f) : identity_of(kind);
        totals.of_fold[fold] =
            combine(kind, totals.of_fold[fold] * (corrects ? for_earlier : 1.0f),
                    fold_lanes(term, at_once, [&](float a, float b) { return combine(kind, a, b); }));
    }
    const bool corrects = Algorithm::kind(folds) == FoldKind::corrected_sum;
    EACH (c, 4) sums[c] *= corrects ? for_earlier : 1.0f;
    EACH (i, at_once) {
        const float factor = corrects ? __shfl_sync(~0u, for_own, i) : 1.0f;
        EACH (c, 4) sums[c] = fmaf((&loaded[i].x)[c], factor, sums[c]);
    }
}

template <class Algorithm>
INLINE void run_merge(const ChainParams &p, const Algorithm &algorithm) {
    constexpr int at_once = 16;
    const RowTiles<Algorithm> tiles{p, algorithm};
    const int row = blockIdx.y * sylvite::abi::chain_helper_warps + threadIdx.x / 32, block = blockIdx.x;
    const int first_column = blockIdx.z * sylvite::abi::merged_columns + lane_index() * 4;
    let_next_kernel_start();
    wait_for_previous_kernel();
    const sylvite::abi::SplitTile split =
        p.keys > 0
            ? reinterpret_cast<const sylvite::abi::SplitTile *>(p.split.tiles)[block]
            : sylvite::abi::SplitTile{block / p.rows.batch_tiles, block % p.rows.batch_tiles, p.rows.tile_rows, -1};
    if (row >= split.rows) return;

    auto totals = no_totals<Algorithm>();
    float sums[4] = {};
    for (int first = 0; first <= split.later_blocks; first += at_once) {
        const auto part_at = [&](int i) {
            return partial_row(p.split, block + (first + i == 0 ? p.split.blocks : first + i), row);
        };
        merge_parts<Algorithm, at_once>(split.later_blocks + 1 - first, part_at, first_column,
                                        first_column < p.value_size, totals, sums);
    }

    const RowTile tile = tiles.tile(split.batch, split.tile);
    if (row < tile.rows) finish_run(algorithm, tiles.row(tile, row), totals, first_column, sums);
}
