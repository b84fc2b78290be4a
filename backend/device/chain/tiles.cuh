// A chain's rows, how they are cut into tiles, and which keys each tile sees.
#pragma once
#include "abi/chain_params.h"
#include "chain/key_loads.cuh"
#include "instructions/grid.cuh"
#include "maths.cuh"

using sylvite::abi::ChainParams;
using sylvite::abi::max_chain_dims;
using sylvite::abi::StepKind;

struct Row {
    int at[max_chain_dims];
};

struct KeyRange {
    int begin, end;
};

struct RowTile {
    Row corner; // Of its batch.
    int first_row, rows;
    int survey_index;
};

/// A conversion can read either half of a register, but the compiler would shift the upper one first.
INLINE u16 half_of(u32 word, bool is_upper) {
    u16 lower, upper;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(lower), "=h"(upper) : "r"(word));
    return is_upper ? upper : lower;
}

template <class T, class Fold>
INLINE T fold_lanes(T value, int lanes, Fold fold) {
    EACH (bit, 5)
        if (1 << bit < lanes) value = fold(value, __shfl_xor_sync(~0u, value, 1 << bit));
    return value;
}

template <class Algorithm>
struct RowTiles {
    const ChainParams &p;
    const Algorithm &algorithm;

    INLINE const int *group_starts() const {
        return Algorithm::may_group ? reinterpret_cast<const int *>(p.rows.group_starts) : nullptr;
    }
    INLINE int batch_tiles() const { return group_starts() ? group_starts()[0] : p.rows.batch_tiles; }

    INLINE RowTile tile(u32 batch, int index) const {
        RowTile tile = {{}, max(index * p.rows.tile_rows - p.rows.spare_rows, 0), 0, 0};
        EACH (d, Algorithm::dims) {
            const u32 rest = d + 1 < Algorithm::dims ? p.rows.outer[d].divide(batch) : 0;
            const int own = batch - rest * p.rows.outer[d].value;
            tile.corner.at[d] = own * p.rows.inner[d].value;
            tile.survey_index += own * p.survey.stride[d];
            batch = rest;
        }
        tile.survey_index += index;
        tile.rows = min((index + 1) * p.rows.tile_rows - p.rows.spare_rows, p.rows.batch_rows) - tile.first_row;
        if (group_starts()) {
            tile.first_row = group_starts()[index + 1] * p.rows.group_rows;
            tile.rows = group_starts()[index + 2] * p.rows.group_rows - tile.first_row;
        }
        return tile;
    }

    /// Past the tile's end, its last row stands in.
    INLINE Row row(const RowTile &tile, int index) const {
        Row row = tile.corner;
        u32 flat = tile.first_row + min(index, tile.rows - 1);
        EACH (d, Algorithm::dims) {
            const u32 rest = d + 1 < Algorithm::dims ? p.rows.inner[d].divide(flat) : 0;
            row.at[d] = min(int(row.at[d] + flat - rest * p.rows.inner[d].value), p.rows.last[d]);
            flat = rest;
        }
        return row;
    }

    /// An empty range ends before any other begins, so that it widens no union.
    INLINE KeyRange visible(const Row &row) const {
        const KeyRange stated = algorithm.visible(row), range = {max(stated.begin, 0), min(stated.end, p.keys)};
        return range.begin < range.end ? range : KeyRange{p.keys, 0};
    }

    /// The keys that some row sees, and those that all do. A whole warp calls this.
    INLINE void bound(const RowTile &tile, KeyRange &some, KeyRange &all) const {
        some = {p.keys, 0};
        all = {0, p.keys};
#pragma unroll 1
        for (int first = 0; first < tile.rows; first += 32) {
            const KeyRange own = visible(row(tile, first + lane_index()));
            some = {min(some.begin, own.begin), max(some.end, own.end)};
            all = {max(all.begin, own.begin), min(all.end, own.end)};
        }
        const auto least = [](int value) { return fold_lanes(value, 32, minimum<int>); };
        const auto most = [](int value) { return fold_lanes(value, 32, maximum<int>); };
        some = {least(some.begin), most(some.end)};
        all = {most(all.begin), least(all.end)};
    }

    INLINE int first_key(KeyRange seen) const {
        return p.is_invariant ? seen.begin - seen.begin % p.step_keys : seen.begin;
    }

    INLINE StepKind *kinds_of(const RowTile &tile) const {
        return reinterpret_cast<StepKind *>(p.survey.kinds) + i64(tile.survey_index) * p.survey.steps;
    }
};
