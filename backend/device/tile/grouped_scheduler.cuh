// The tile scheduler for rows that each choose a matrix of b. `GroupSearch` has cut them into tiles, each of which
// has one choice.
#pragma once
#include "tile/tile_scheduler.cuh"

template <class M, class N, class Cluster, int batch_dims>
class GroupedScheduler {
public:
    /// `found` has a bit for each row that starts a tile if they fit a warp, and otherwise counts the listed tiles.
    INLINE GroupedScheduler(const SchedulerParams &p, Cluster cluster, u32 found)
        : p(p), cluster(cluster), found(found), tile(cluster.index_in_grid()) {}

    INLINE bool has_tile() const { return tile < tiles(); }
    INLINE bool is_first() const { return tile == cluster.index_in_grid(); }
    INLINE bool has_next() const { return tile + cluster.count_in_grid() < tiles(); }
    INLINE void advance() { tile += cluster.count_in_grid(); }

    /// Tiles run down a band of rows and then across, so that a group's tiles read its matrix together.
    INLINE TileCoord coord() const {
        const u32 per_batch = clusters_m() * p.clusters_n, batch = tile < per_batch ? 0 : tile / per_batch;
        const u32 in_batch = tile - batch * per_batch;
        const u32 band = p.per_band.divide(in_batch), in_band = in_batch - band * p.per_band.value;
        const u32 top = band * p.band.value, height = min(p.band.value, clusters_m() - top), across = in_band / height;
        const auto [first_m, end_m] = rows_of(top + in_band - across * height);
        TileCoord coord = {first_m + cluster.rank_m() * M::used(p.tile.m),
                           int((p.first_cluster_n + across) * cluster.along_n() + cluster.rank_n()) * N::used(p.tile.n),
                           unflatten_batch<batch_dims>(batch, p.batch), end_m};
        EACH (d, batch_dims) coord.batch.at[d] += p.first_batch[d];
        return coord;
    }

    INLINE StepRange steps() const { return {0, p.steps_per_split}; }

private:
    INLINE int2 rows_of(u32 row_tile) const {
        if (!p.groups.fits_warp()) {
            const int *starts = reinterpret_cast<const int *>(p.groups.row_tiles) + 1 + row_tile;
            return {starts[0], starts[1]};
        }
        u32 starts = found;
#pragma unroll 1
        for (; row_tile > 0; row_tile--) starts &= starts - 1;
        const u32 later = starts & (starts - 1);
        const int before = p.groups.first_m - 1;
        return {before + __ffs(starts), later != 0 ? before + __ffs(later) : p.groups.end_m};
    }
    INLINE u32 clusters_m() const { return p.groups.fits_warp() ? __popc(found) : found; }
    INLINE int tiles() const { return clusters_m() * p.clusters_n * p.batch[0] * p.batch[1] * p.batch[2]; }

    const SchedulerParams &p;
    const Cluster cluster;
    const u32 found;
    int tile;
};
