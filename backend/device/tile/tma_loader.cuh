// Loads an operand's tiles by TMA. Blocks of a cluster that need the same tile each load a share of it, for all.
#pragma once
#include "tile/cluster.cuh"
#include "tile/operand_tile.cuh"
#include "tile/tensor_maps.cuh"

/// For one tile of the output.
template <class Tile, class Cluster, class Maps>
class TmaLoader {
public:
    /// `shift` is a `StepRange`'s.
    INLINE TmaLoader(const OperandParams &operand, Cluster cluster, const Maps &maps, const TileCoord &coord,
                     int shift = 0)
        : operand(operand), cluster(cluster), maps(maps), first(Tile::first_in_view(operand, coord)), shift(shift),
          batch(Tile::batch_in_view(operand, coord)),
          boxes(operand.boxes[has_edge_boxes && coord.along(Tile::axis) >= operand.edge_row]),
          is_past_edge(Cluster::most_blocks > 1 && coord.along(Tile::axis) >= operand.rows) {
        // A broadcast dimension has one element in the map.
        EACH (d, max_batch_dims) batch.at[d] = operand.view[0].batch_stride[d] ? batch.at[d] : 0;
    }

    /// Calls `loop(load)`, in which one lane calls `load(tile, step, done)`. A warp runs an instruction every few
    /// cycles, and a step may last only 250, so all that the steps have in common is settled before the loop.
    template <class Loop>
    INLINE void with_load(Loop loop) const {
        if (is_past_edge) return loop([](u8 *, int, Barrier &done) INLINE_LAMBDA { done.arrive(); });
        with_copies([&](const auto &copies) INLINE_LAMBDA {
            const auto loop_with = [&](auto copy) INLINE_LAMBDA {
                loop([&](u8 *tile, int step, Barrier &done) INLINE_LAMBDA {
                    done.arrive_expecting(boxes.bytes);
                    copies.for_each(step, [&](int offset, const TensorMap &map, Corner corner) INLINE_LAMBDA {
                        copy(tile + (Tile::is_halved ? offset % Tile::bytes : offset), map, corner, done);
                    });
                });
            };
            if (Tile::is_halved || sharers() == 1) {
                loop_with([&](u8 *to, const TensorMap &map, Corner corner, Barrier &done)
                              INLINE_LAMBDA { tma_load<rank>(to, map, corner, done, policy()); });
            } else {
                const u16 receivers = hoisted(cluster.sharer_mask(Tile::axis));
                loop_with([&](u8 *to, const TensorMap &map, Corner corner, Barrier &done)
                              INLINE_LAMBDA { tma_multicast<rank>(to, map, corner, done, policy(), receivers); });
            }
        });
    }

    /// Brings some steps into L2.
    INLINE void prefetch(StepRange steps) const {
        if (is_past_edge) return;
        with_copies([&](const auto &copies) INLINE_LAMBDA {
#pragma unroll 1
            for (int step = steps.first; step < steps.first + steps.count; step++)
                if (is_elected_lane())
                    copies.for_each(step, [&](int, const TensorMap &map, Corner corner)
                                              INLINE_LAMBDA { tma_prefetch<rank>(map, corner, policy()); });
        });
    }

private:
    static constexpr int rank = 2 + Tile::batch_dims + Tile::has_lines;
    static constexpr bool has_edge_boxes = Tile::parts == 1 && !Tile::is_halved;

    /// This block's boxes for one step, which differ from the next step's only in k.
    template <int most, bool transposed>
    struct Copies {
        struct Copy {
            int offset; // In the tile.
            const TensorMap *map;
            int row;
        } all[most];
        int count, first_k;
        Batch batch;
        sylvite::abi::Divisor line_steps;

        template <class Visit>
        INLINE void for_each(int step, Visit visit) const {
            Batch rest = batch;
            if constexpr (Tile::has_lines) {
                rest.at[Tile::batch_dims] = line_steps.divide(step);
                step -= rest.at[Tile::batch_dims] * line_steps.value;
            }
            const int k = first_k + step * Tile::k;
            EACH (i, most) {
                if (i > 0 && i >= count) break;
                const int inner = transposed ? all[i].row : k, outer = transposed ? k : all[i].row;
                visit(all[i].offset, *all[i].map, {{inner, outer, rest.at[0], rest.at[1], rest.at[2]}});
            }
        }
    };

    INLINE int sharers() const { return cluster.sharers(Tile::axis); }
    INLINE int share() const { return cluster.rank_among_sharers(Tile::axis); }
    INLINE u64 policy() const { return u64(operand.policy); }

    template <class Body>
    INLINE void with_copies(Body body) const {
        if constexpr (Tile::Formats::may_be_transposed)
            if (operand.format == 1) return body(transposed_copies());
        body(k_major_copies());
    }

    INLINE auto k_major_copies() const {
        const int count = sharers() == 1 ? Tile::parts : 1;
        Copies<Tile::parts, false> copies = {{}, count, 0, batch, operand.line_steps};
        if constexpr (Tile::parts == 1) {
            // Shares are whole groups of 8 rows, so the last may overlap the one before it.
            const int row = sharers() == 1 ? 0 : min(share() * boxes.height, boxes.span - boxes.height);
            copies.all[0] = {row * Tile::row_bytes, &maps.of(operand, boxes.map), first + row};
        } else {
            EACH (i, Tile::parts) {
                const u32 row = (share() * count + i) * boxes.height;
                copies.all[i] = {int(row * Tile::row_bytes), &maps.of(operand, row / Tile::part_size),
                                 int(first + row % Tile::part_size)};
            }
        }
        return copies;
    }

    /// These are 64 rows wide, and the sharers split them along k, unless each has its own half.
    INLINE auto transposed_copies() const {
        constexpr int most = Tile::bytes / Tile::row_bytes / 64;
        const int depth = Tile::is_halved ? 0 : share() * boxes.height;
        Copies<most, true> copies = {{}, has_edge_boxes ? boxes.span / 64 : most, depth + shift, batch};
        EACH (i, most) {
            const int row = (Tile::is_halved ? share() * most + i : i) * 64;
            copies.all[i] = {row * Tile::row_bytes + depth * 128, &maps.of(operand, row / Tile::part_size),
                             first + row % Tile::part_size};
        }
        return copies;
    }

    const OperandParams &operand;
    const Cluster cluster;
    const Maps &maps;
    const int first, shift;
    Batch batch;
    const sylvite::abi::Boxes boxes;
    const bool is_past_edge; // A cluster may reach there. What its stages then hold only reaches dropped outputs.
};
