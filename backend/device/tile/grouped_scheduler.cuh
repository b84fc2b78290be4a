// The tile scheduler for rows that each choose a matrix of b. An earlier kernel has cut them into tiles, each of which
// has one choice.
#pragma once
#include "tile/tile_scheduler.cuh"

/// It reads global memory from the start.
template <class M, class N, class Cluster, int batch_dims>
class GroupedScheduler {
public:
    INLINE GroupedScheduler(const SchedulerParams &p, Cluster cluster)
        : p(p), cluster(cluster), clusters_m(row_tiles()[0]), tile(cluster.index_in_grid()) {}

    INLINE bool has_tile() const { return tile < tiles(); }
    INLINE bool is_first() const { return tile == cluster.index_in_grid(); }
    INLINE bool has_next() const { return tile + cluster.count_in_grid() < tiles(); }
    INLINE void advance() { tile += cluster.count_in_grid(); }

    /// Tiles run down a band of rows and then across, so that a group's tiles read its matrix together.
    INLINE TileCoord coord() const {
        const u32 per_batch = clusters_m * p.clusters_n, batch = tile < per_batch ? 0 : tile / per_batch;
        const u32 in_batch = tile - batch * per_batch;
        const u32 band = p.per_band.divide(in_batch), in_band = in_batch - band * p.per_band.value;
        const u32 top = band * p.band.value, height = min(p.band.value, clusters_m - top), across = in_band / height;
        const int *rows = row_tiles() + 1 + top + in_band - across * height;
        TileCoord coord = {rows[0] + cluster.rank_m() * M::size,
                           int((p.first_cluster_n + across) * cluster.along_n() + cluster.rank_n()) * N::used(p.tile.n),
                           unflatten_batch<batch_dims>(batch, p.batch), rows[1]};
        EACH (d, batch_dims) coord.batch.at[d] += p.first_batch[d];
        return coord;
    }

    INLINE StepRange steps() const { return {0, p.steps_per_split}; }

private:
    INLINE const int *row_tiles() const { return reinterpret_cast<const int *>(p.row_tiles); }
    INLINE int tiles() const { return clusters_m * p.clusters_n * p.batch[0] * p.batch[1] * p.batch[2]; }

    const SchedulerParams &p;
    const Cluster cluster;
    const u32 clusters_m;
    int tile;
};
