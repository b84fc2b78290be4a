// What the runtime hands a contraction kernel. Device code includes this too, so it uses no library.
#pragma once

namespace sylvite::abi {

constexpr int max_batch_dims = 3; // A tensor map has five dimensions.
constexpr int max_products = 2;   // That share a, as a gate's and its value's do.

/// A strided matrix, in elements. An operand's inner dimension is k; the output's is n.
template <class Word>
struct MatrixOf {
    Word data, outer_stride, inner_stride;
    Word batch_stride[max_batch_dims];
    Word pointers; // If not 0, an array of each batch's `data`, along the first batch dimension.
};
using Matrix = MatrixOf<long long>;

struct alignas(128) TensorMap {
    unsigned long long opaque[16];
};

/// What PTX's createpolicy gives for a whole access.
enum class CachePolicy : unsigned long long { normal = 0x1000000000000000, evict_first = 0x12f0000000000000 };

/// Divides numbers below 2^27 without a division, which would delay a kernel's first load.
struct Divisor {
    unsigned value, multiplier, shift;

    static constexpr Divisor of(unsigned value) {
        unsigned shift = 27;
        while (1ULL << (shift - 27) < value) shift++;
        return {value, static_cast<unsigned>(((1ULL << shift) + value - 1) / value), shift};
    }
    [[nodiscard]] constexpr unsigned divide(unsigned number) const {
        return static_cast<unsigned>(1ULL * number * multiplier >> shift);
    }
};

/// Where a copy of part of an operand begins in the whole.
struct OperandCorner {
    int row, batch[max_batch_dims];
};

/// Where an earlier kernel built a matrix's tensor maps. The stride is 0 unless batches are given by pointers.
struct DeviceMaps {
    long long address, batch_stride;
};

/// How TMA copies an operand's tile: in boxes of `height` lines, which cover its first `span` rows. A line is a row, or
/// one k if the operand is transposed.
struct Boxes {
    int map, height, span;
    int bytes; // That reach each block.
};

struct OperandParams {
    /// One for each product. With one product, the second may have boxes that fit the last tile.
    TensorMap map[max_products];
    Matrix view[max_products];
    DeviceMaps device_maps;
    int format; // 16-bit: 0 is K-major, 1 is transposed. FP8: which of the algorithm's formats.
    int rows;
    int edge_row;       // Where the tile that takes `boxes[1]` starts.
    Boxes boxes[2];     // TMA is slow to fill rows past the edge, so the last tile has boxes of its own.
    int prefetch_steps; // Brought into L2 while the previous kernel ends.
    CachePolicy policy;
    OperandCorner corner;
    int gathered_vectors; // How many lie together where a gathering loader reads. With 0 it reads the views.
    Divisor line_steps;   // If its maps have a dimension for lines of k.
};

/// Each run of this many columns leaves one partial total of a fold along n, unless the kernel folds whole tiles.
constexpr int fold_run_columns = 32;

/// The partial totals are words, by fold, batch, run and row.
struct FoldParams {
    long long partials, per_fold; // The first is where the whole product's first row would lie.
    int m, runs, batch[max_batch_dims];
    bool by_rows; // A row's runs are neighbours instead. Never if the kernel folds whole tiles.
};

/// Combines the partial totals of some rows. A block takes a power of two of them, up to 32.
struct FinishFoldsParams {
    FoldParams folds;
    int first_m, end_m, first_batch[max_batch_dims], log2_rows;
};
constexpr int finish_folds_threads = 512, finish_folds_in_flight = 8; // The second counts one thread's runs.

enum class Store : int { by_element, by_vector, by_tma };

/// As much of a variant's tile as a launch uses, in outputs.
struct TileSize {
    int m, n;
};

struct OutputParams {
    /// The second is a window: its rows are as long as a tile's, which cuts boxes short there. A last dimension slides
    /// it, 16 bytes a step.
    TensorMap map[2];
    Matrix matrix;
    DeviceMaps device_maps;
    long long maximum; // Where the optional second output lies, or 0.
    int m, n;
    TileSize tile;
    Store store;
    bool uses_window;
    FoldParams folds;
};

/// A cluster's blocks along m and along n, as powers of two, and how many of those sets split k.
struct ClusterParams {
    int log2_m, log2_n, splits;
};

/// Cuts some rows into tiles of at most `rows`, each of which has one index.
struct FindGroupsParams {
    long long row_tiles; // Of ints: how many there are, where each starts, and where the last ends.
    int first_m, end_m, rows;
    long long group_starts = 0; // A bit for each row, if an earlier kernel has marked them.

    /// Then each warp of a product finds the tiles, and keeps a bit for each row in place of the list.
    [[nodiscard]] constexpr bool fits_warp() const { return end_m - first_m <= 32; }
};
constexpr int find_groups_threads = 1024, mark_groups_threads = 256;
/// Each block of a product marks up to this many for itself, which is quicker than another launch.
constexpr int few_grouped_rows = 1024;

/// A launch covers one box of the output. The counts of batches and clusters are that box's.
struct SchedulerParams {
    TileSize tile;
    int steps, steps_per_split;
    int clusters_n, clusters_m, cluster_tiles; // The last counts every batch.
    Divisor per_batch, per_band;               // Cluster tiles.
    Divisor band, last_band;                   // The rows of those that are walked together.
    int first_cluster_m, first_cluster_n;
    int batch[max_batch_dims], first_batch[max_batch_dims];
    FindGroupsParams groups; // If rows are grouped.
};

/// A narrowed tile leaves room for more stages.
struct StageParams {
    int count, pitch, row_bytes;
};

/// A split of k that no cluster can hold takes two launches, which meet in `partials`.
enum class Pass : int { whole, write_partials, add_partials };

constexpr int partial_pass_threads = 64;

struct SplitParams {
    Pass pass;
    int global_splits;
    long long partials;
};

/// Each part of a kernel reads its own member.
struct ContractionParams {
    OperandParams a, b;
    OutputParams out;
    SchedulerParams scheduler;
    ClusterParams cluster;
    StageParams stages;
    int k;
    SplitParams split;
};

/// All that a tensor map says. Sides are innermost first, and strides are in bytes.
struct MapFields {
    long long address, pointers; // As in a matrix.
    unsigned long long extents[5], strides[4];
    unsigned box[5];
    int rank, element_bytes; // A rank of 0 stands for no map.
};

template <class Map>
struct MapSetOf {
    static constexpr int size = 2 * max_products + 2;
    Map a[max_products], b[max_products], out[2];
};
using MapSet = MapSetOf<TensorMap>;

/// Builds tensor maps on the device: a block for each set, and a warp for each map.
struct BuildMapsParams {
    MapSetOf<MapFields> fields;
    long long sets;
    long long first_batch; // That of the first set, in the arrays of pointers.
};

/// Puts an operand that the main loops can't address into aligned K-major rows: by copying `from`, or by its formula.
struct RepackJob {
    Matrix from, to;
    OperandCorner corner;
    int rows, k, element_bytes;
    int batch[max_batch_dims];
    int row_tiles, k_tiles;
    long long tiles;
    int side, part, term_stride; // The rest is for a formula. Side 0 is a.
    bool takes_runs, lanes_cross_rows;
};
struct RepackParams {
    RepackJob jobs[1 + max_products]; // The grid's y counts them.
};
constexpr int repack_threads = 256;
constexpr int repack_tile_rows = 32;
constexpr int repack_tile_bytes = 512;

/// A formula's tile is this many runs long instead. A thread takes several short ones, to have more loads in flight.
constexpr int packed_tile_runs(int terms, int run_bytes) {
    return terms * run_bytes <= 16 ? 32 : 8;
}

} // namespace sylvite::abi
