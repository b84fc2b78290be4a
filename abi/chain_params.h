// What the runtime hands a chain's kernels. Device code includes this too, so it uses no library.
#pragma once
#include "abi/contraction_params.h"

namespace sylvite::abi {

constexpr int max_chain_dims = 4; // Of the rows.
constexpr int max_chain_folds = 7;
constexpr int max_chain_size = 256;
constexpr int chain_helper_warps = 4;
constexpr int streamed_chain_warps = 4;
constexpr int merged_columns = 128; // That one warp merges.

/// Rows that read the same keys and values make a batch. Along each dimension, a batch has `inner` neighbours.
struct RowMap {
    Divisor inner[max_chain_dims], outer[max_chain_dims];
    int last[max_chain_dims];
    int batches, batch_rows;
    int tile_rows, batch_tiles;
    int spare_rows; // That a batch's first tile lacks.
    /// If not 0, what `find_groups` left for the last dimension, each of whose coordinates has `group_rows`.
    long long group_starts;
    int group_rows;
};

/// What a mask that is no interval leaves of each step of a tile: one byte each.
struct SurveyParams {
    long long kinds;            // 0 if there was no survey.
    int stride[max_chain_dims]; // In tiles, for each outer coordinate.
    int steps;                  // Room for this many, for each tile.
    int row_step;               // Rows this close share their mask.
};
enum class StepKind : unsigned char { skipped, partial, whole };

/// A tile that its first block shares with the next `later_blocks`.
struct alignas(16) SplitTile {
    int batch, tile, rows, later_blocks;
};

/// Blocks take equal shares of all the tiles' steps. Each may continue one tile, and leave one unfinished.
struct KeySplitParams {
    long long tiles;    // A SplitTile for each block, or 0 if blocks take whole tiles.
    long long partials; // A slot for each block's continued tile, and then one for each block's unfinished tile.
    Divisor repeats;    // This many neighbouring batches see the same keys' range, as KV heads do.
    int blocks, slot_rows;
    int pitch; // Of a row, in floats: its totals, and then its sums.
};
constexpr int partial_totals = max_chain_folds + 1;

struct ChainParams {
    TensorMap query_map, key_map, value_map;
    RowMap rows;
    int keys, size, value_size;
    int step_keys;
    int is_invariant; // A row's bits may then not depend on the others.
    int query_bytes;  // That TMA brings for a tile.
    int band;         // How many batches take their tiles together, which keeps their keys in L2.
    int has_pointwise_mask;
    long long counter; // If not 0, blocks draw their later tiles from it.
    SurveyParams survey;
    KeySplitParams split;
};

} // namespace sylvite::abi
