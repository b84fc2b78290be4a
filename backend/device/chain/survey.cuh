// Sorts the steps of each tile into skipped, partial and whole, by the part of the mask that is no interval. Batches
// that share their mask share its survey. A warp takes one step.
#pragma once
#include "chain/tiles.cuh"

template <class Algorithm>
INLINE StepKind kind_of_step(const RowTiles<Algorithm> &tiles, const RowTile &tile, KeyRange keys) {
    constexpr int lane_keys = 2, rows_at_once = 8; // A step may have only 64 keys.
    const int row_step = tiles.p.survey.row_step, distinct_rows = divide_up(tile.rows - 1, row_step) + 1;
    bool some = false, all = true;
    for (int first_key = keys.begin; first_key < keys.end; first_key += 32 * lane_keys) {
        int key[lane_keys];
        EACH (i, lane_keys) key[i] = min(first_key + 32 * i + lane_index(), keys.end - 1);
        for (int first = 0; first < distinct_rows; first += 32) {
            const Row own = tiles.row(tile, (first + lane_index()) * row_step);
#pragma unroll 1
            for (int lane = 0; lane < min(distinct_rows - first, 32); lane += rows_at_once) {
                EACH (next, rows_at_once) {
                    Row row = {};
                    EACH (d, Algorithm::dims)
                        if (Algorithm::mask_dims >> d & 1) row.at[d] = __shfl_sync(~0u, own.at[d], lane + next);
                    bool allows[lane_keys];
                    tiles.algorithm.allows(row, key, allows);
                    EACH (i, lane_keys) {
                        some |= allows[i];
                        all &= allows[i];
                    }
                }
                if (__any_sync(~0u, some) && !__all_sync(~0u, all)) return StepKind::partial;
            }
        }
    }
    return some ? StepKind::whole : StepKind::skipped;
}

/// `p` has only the batches whose masks differ.
template <class Algorithm>
INLINE void run_survey(const ChainParams &p, const Algorithm &algorithm) {
    const RowTiles<Algorithm> tiles{p, algorithm};
    wait_for_previous_kernel();
    if (p.counter && blockIdx.x == 0 && threadIdx.x == 0) *reinterpret_cast<int *>(p.counter) = 0;
    const u32 unit = blockIdx.x * sylvite::abi::chain_helper_warps + threadIdx.x / 32, entry = unit / p.survey.steps;
    const int step = unit - entry * p.survey.steps, batch = entry / p.rows.batch_tiles;
    const int index = entry - batch * p.rows.batch_tiles;
    if (batch >= p.rows.batches || index >= tiles.batch_tiles()) return;
    const RowTile tile = tiles.tile(batch, index);
    KeyRange seen, whole;
    tiles.bound(tile, seen, whole);
    const int first_key = tiles.first_key(seen), skipped = step * p.step_keys;
    if (skipped >= seen.end - first_key) return;
    const StepKind kind =
        kind_of_step(tiles, tile, {first_key + skipped, min(first_key + skipped + p.step_keys, seen.end)});
    if (lane_index() == 0) tiles.kinds_of(tile)[step] = kind;
}
