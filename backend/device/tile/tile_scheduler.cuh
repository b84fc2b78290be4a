// Which tile a block takes next, and over which steps of k. Each role of a kernel walks the same tiles with a
// scheduler of its own.
#pragma once
#include "tile/cluster.cuh"

using sylvite::abi::SchedulerParams;

/// Equal tiles of a dense grid, dealt to the clusters in turn. The grid's y and z split k.
template <class M, class N, class Cluster, int batch_dims, bool splits_k>
class DenseScheduler {
public:
    INLINE DenseScheduler(const SchedulerParams &p, Cluster cluster)
        : p(p), cluster(cluster), tile(cluster.index_in_grid()) {}

    INLINE bool has_tile() const { return tile < p.cluster_tiles; }
    INLINE bool is_first() const { return tile == cluster.index_in_grid(); }
    INLINE bool has_next() const { return tile + cluster.count_in_grid() < p.cluster_tiles; }
    INLINE void advance() { tile += cluster.count_in_grid(); }

    /// Tiles run down a band of rows and then across, back and forth, so that one wave's operands stay in L2.
    INLINE TileCoord coord() const {
        const u32 batch = batch_dims > 0 ? p.per_batch.divide(tile) : 0, in_batch = tile - batch * p.per_batch.value;
        const u32 band = p.per_band.divide(in_batch), in_band = in_batch - band * p.per_band.value;
        const u32 top = band * p.band.value;
        const bool is_last = top + p.band.value > p.clusters_m;
        const u32 across = is_last ? p.last_band.divide(in_band) : p.band.divide(in_band);
        const int m = top + in_band - across * (is_last ? p.last_band.value : p.band.value);
        const int n = band % 2 ? p.clusters_n - 1 - across : across;
        TileCoord coord = {((p.first_cluster_m + m) * cluster.along_m() + cluster.rank_m()) * M::used(p.tile.m),
                           ((p.first_cluster_n + n) * cluster.along_n() + cluster.rank_n()) * N::used(p.tile.n),
                           unflatten_batch<batch_dims>(batch, p.batch)};
        EACH (d, batch_dims) coord.batch.at[d] += p.first_batch[d];
        return coord;
    }

    INLINE StepRange steps() const {
        if (!splits_k) return {0, p.steps_per_split};
        const int first = (blockIdx.y * gridDim.z + blockIdx.z) * p.steps_per_split;
        return {first, max(min(p.steps - first, p.steps_per_split), 0)};
    }

private:
    const SchedulerParams &p;
    const Cluster cluster;
    int tile;
};
