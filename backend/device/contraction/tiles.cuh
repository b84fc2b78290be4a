// Which tile a block works on, and how the two operands lie along it.
#pragma once
#include "contraction/prelude.cuh"

/// With two sums, a tile's columns are those of the first sum and then those of the second.
constexpr int out_tile_n = Schedule::tile_n / Algorithm::sums;
constexpr int cluster_blocks = Schedule::cluster_m * Schedule::cluster_n;

constexpr bool narrows = Schedule::narrowest_n < Schedule::tile_n;

/// How many of the tile's columns this launch uses.
INLINE int tile_width(const ContractionParams &p) {
    return narrows ? p.tile_width : out_tile_n;
}

/// Where a tile's outputs end along n.
INLINE int end_of(const ContractionParams &p, const Place &place) {
    return narrows ? min(p.n, place.n + p.tile_width) : p.n;
}

/// Scales along k may change this often, and FP8 sums are promoted this often.
constexpr int scale_block_k = 128;

template <bool is_b>
struct Side {
    using Forms = Either<is_b, typename Schedule::BForms, typename Schedule::AForms>;
    static constexpr int size = is_b ? Schedule::tile_n : Schedule::tile_m;
    static constexpr int parts = is_b ? Algorithm::sums : 1;
    static constexpr int part_size = size / parts;
    static constexpr int row_bytes = Schedule::tile_k * Forms::element_bytes;
    /// Each block of a pair holds its own half of the tile.
    static constexpr bool is_halved = is_b && Schedule::pairs;
    static constexpr int bytes = size * row_bytes / (is_halved ? 2 : 1);
    /// How many of the cluster's blocks need the same tile.
    static constexpr int sharers = is_b ? Schedule::cluster_m : Schedule::cluster_n;
    /// How many neighbouring rows of the tile have the same scale, or 0 if there is none.
    static constexpr int scale_span = is_b ? Schedule::b_scale_span : Schedule::a_scale_span;
    static constexpr int scales = scale_span ? size / at_least(scale_span, 1) : 0;

    static INLINE const OperandParams &params(const ContractionParams &p) { return is_b ? p.b : p.a; }
    static INLINE int used(const ContractionParams &p) { return is_b && narrows ? p.tile_width : size; }
    static INLINE int extent(const ContractionParams &p) { return is_b ? p.n : p.m; }
    static INLINE int first(const Place &place) { return is_b ? place.n : place.m; }

    /// The same tile in the operand's views, which may hold only a part of it.
    static INLINE int first_in_view(const ContractionParams &p, const Place &place) {
        return first(place) - params(p).corner.row;
    }
    static INLINE Batch batch_in_view(const ContractionParams &p, const Place &place) {
        Batch batch = place.batch;
        EACH (d, Algorithm::batch_dims) batch.at[d] -= params(p).corner.batch[d];
        return batch;
    }

    /// The scales of some rows of the tile, each at its own step. Rows past the edge repeat the last one.
    template <int count>
    static INLINE void load_scales(const ContractionParams &p, const Arguments &args, const Place &place,
                                   const int (&rows)[count], const int (&steps)[count], float (&to)[count]) {
        int part[count], at[count], k_block[count];
        EACH (i, count) {
            part[i] = parts == 1 ? 0 : rows[i] / part_size;
            at[i] = min(first(place) + rows[i] - part[i] * part_size, extent(p) - 1);
            k_block[i] = u32(steps[i]) / (scale_block_k / Schedule::tile_k);
        }
        if constexpr (is_b) {
            Algorithm::b_scales(args, part, at, k_block, place.batch, to);
        } else {
            Algorithm::a_scales(args, part, at, k_block, place.batch, to);
        }
    }
};

/// The operands along the matrix instruction's rows and columns.
using Rows = Side<Schedule::swap_operands>;
using Columns = Side<!Schedule::swap_operands>;

template <class Body>
INLINE void with_forms(const ContractionParams &p, Body body) {
    Rows::Forms::with(Rows::params(p).form, [&](auto rows) {
        Columns::Forms::with(Columns::params(p).form, [&](auto columns) { body(rows, columns); });
    });
}

INLINE int rank_along_m() {
    return blockIdx.x % Schedule::cluster_m;
}

INLINE int rank_along_n() {
    return blockIdx.x % cluster_blocks / Schedule::cluster_m;
}

INLINE int first_tile() {
    return blockIdx.x / cluster_blocks;
}

INLINE int tile_stride() {
    return gridDim.x / cluster_blocks;
}

/// Tiles run down a band of rows and then across, back and forth, so that one wave's operands stay in L2.
INLINE Place place_of(const ContractionParams &p, u32 tile) {
    const u32 batch = Algorithm::batch_dims > 0 ? p.per_batch.divide(tile) : 0;
    tile -= batch * p.per_batch.value;
    const u32 band = p.per_band.divide(tile), in_band = tile - band * p.per_band.value, top = band * p.band.value;
    const bool is_last = top + p.band.value > p.clusters_m;
    const u32 across = is_last ? p.last_band.divide(in_band) : p.band.divide(in_band);
    const int m = top + in_band - across * (is_last ? p.last_band.value : p.band.value);
    const int n = band % 2 ? p.clusters_n - 1 - across : across;
    Place place = {((p.first_cluster_m + m) * Schedule::cluster_m + rank_along_m()) * Schedule::tile_m,
                   ((p.first_cluster_n + n) * Schedule::cluster_n + rank_along_n()) * tile_width(p),
                   unflatten_batch<Algorithm::batch_dims>(batch, p.batch)};
    EACH (d, Algorithm::batch_dims) place.batch.at[d] += p.first_batch[d];
    return place;
}

INLINE bool splits_in_cluster(const ContractionParams &p) {
    return Schedule::has_clusters && Schedule::max_splits > 1 && p.cluster_splits > 1;
}

/// The steps along k that this block sums. The grid's z counts a cluster's splits, and its y the others.
struct Steps {
    int first, count;

    INLINE explicit Steps(const ContractionParams &p) {
        first = Schedule::max_splits == 1 ? 0 : (blockIdx.y * gridDim.z + blockIdx.z) * p.steps_per_split;
        count = Schedule::max_splits == 1 ? p.steps_per_split
                                          : max(min(divide_up(p.k, Schedule::tile_k) - first, p.steps_per_split), 0);
    }
};
