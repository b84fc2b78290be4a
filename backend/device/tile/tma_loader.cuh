// Loads an operand's tiles by TMA. Blocks of a cluster that need the same tile each load a share of it, for all.
#pragma once
#include "tile/cluster.cuh"
#include "tile/operand_tile.cuh"
#include "tile/tensor_maps.cuh"

/// For one tile of the output.
template <class AnyTile, class Cluster, class Maps>
class TmaLoader {
public:
    using Tile = AnyTile;

    INLINE TmaLoader(const OperandParams &operand, Cluster cluster, const Maps &maps, const TileCoord &coord)
        : operand(operand), cluster(cluster), maps(maps), first(Tile::first_in_view(operand, coord)),
          batch(Tile::batch_in_view(operand, coord)),
          boxes(operand.boxes[has_edge_boxes && coord.along(Tile::axis) >= operand.edge_row]) {
        // A broadcast dimension has one element in the map.
        EACH (d, max_batch_dims) batch.at[d] = operand.view[0].batch_stride[d] ? batch.at[d] : 0;
        // A cluster may reach past the edge. What its stages then hold only reaches outputs that are dropped.
        if (Cluster::most_blocks > 1 && coord.along(Tile::axis) >= operand.rows) boxes.bytes = 0;
    }

    /// One lane calls each of these.
    INLINE void load(u8 *tile, int step, Barrier &done) const {
        done.arrive_expecting(boxes.bytes);
        for_each_box(step, [&](int offset, const TensorMap &map, Corner corner) {
            if (Tile::is_halved || sharers() == 1) {
                tma_load<rank>(tile + (Tile::is_halved ? offset % Tile::bytes : offset), map, corner, done, policy());
            } else {
                tma_multicast<rank>(tile + offset, map, corner, done, policy(), cluster.sharer_mask(Tile::axis));
            }
        });
    }

    INLINE void prefetch(int step) const {
        for_each_box(step,
                     [&](int, const TensorMap &map, Corner corner) { tma_prefetch<rank>(map, corner, policy()); });
    }

private:
    static constexpr int rank = 2 + Tile::batch_dims;
    static constexpr bool has_edge_boxes = Tile::parts == 1 && !Tile::is_halved;

    INLINE int sharers() const { return cluster.sharers(Tile::axis); }
    INLINE int share() const { return cluster.rank_among_sharers(Tile::axis); }
    INLINE u64 policy() const { return u64(operand.policy); }

    template <class Visit>
    INLINE void for_each_box(int step, Visit visit) const {
        if (Cluster::most_blocks > 1 && boxes.bytes == 0) return;
        if (Tile::element_bytes == 2 && operand.format == 1) {
            for_each_transposed_box(step * Tile::k, visit);
        } else if constexpr (Tile::parts == 1) {
            // Shares are whole groups of 8 rows, so the last may overlap the one before it.
            const int row = sharers() == 1 ? 0 : min(share() * boxes.height, boxes.span - boxes.height);
            visit(row * Tile::row_bytes, maps.of(operand, boxes.map), corner(step * Tile::k, first + row));
        } else {
            const int per_sharer = sharers() == 1 ? Tile::parts : 1;
            EACH (i, Tile::parts) {
                if (i == per_sharer) break;
                const int row = (share() * per_sharer + i) * boxes.height;
                visit(row * Tile::row_bytes, maps.of(operand, u32(row) / Tile::part_size),
                      corner(step * Tile::k, first + u32(row) % Tile::part_size));
            }
        }
    }

    /// These are 64 rows wide, and the sharers split them along k, unless each has its own half.
    template <class Visit>
    INLINE void for_each_transposed_box(int k, Visit visit) const {
        constexpr int count = Tile::bytes / Tile::row_bytes / 64;
        const int depth = Tile::is_halved ? 0 : share() * boxes.height;
        EACH (box, count) {
            const int row = (Tile::is_halved ? share() * count + box : box) * 64;
            if (has_edge_boxes && box > 0 && row >= boxes.span) break;
            visit(row * Tile::row_bytes + depth * 128, maps.of(operand, row / Tile::part_size),
                  corner(first + row % Tile::part_size, k + depth));
        }
    }

    INLINE Corner corner(int inner, int outer) const { return {{inner, outer, batch.at[0], batch.at[1], batch.at[2]}}; }

    const OperandParams &operand;
    const Cluster cluster;
    const Maps &maps;
    const int first;
    Batch batch;
    sylvite::abi::Boxes boxes;
};
