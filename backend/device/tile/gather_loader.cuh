// Loads an operand's tiles by cp.async, from wherever its printed formula says that each row's vectors lie.
#pragma once
#include "instructions/mma.cuh"
#include "tile/decoding.cuh"
#include "tile/operand_tile.cuh"

/// For one tile of the output. A lane works out where one row's next vectors lie, and tells the lanes that copy them.
template <class Tile, class Reader, class Arguments, int warps>
class GatherLoader {
public:
    /// `coord` has the operand's own batch. Rows from `used_rows` on are left as they are.
    INLINE GatherLoader(const Arguments &args, const OperandParams &operand, int k, const TileCoord &coord,
                        StepRange steps, int used_rows, int warp)
        : args(args), operand(operand), first_row(warp * warp_rows), rows(min(used_rows - first_row, warp_rows)),
          next_k(steps.first * Tile::k), end_k(min(k, (steps.first + steps.count) * Tile::k)) {
        if (next_k >= end_k || rows <= 0) return;
        // The lanes that copy a row together hold the offsets of all their rows, one each.
        const u32 vectors = reads_views() ? row_vectors : min(operand.gathered_vectors, row_vectors);
        EACH (part, Tile::parts) {
            const Matrix &view = operand.view[part];
            origin[part] = Reader::origin(args, part);
            if (reads_views())
                origin[part] =
                    batch_data<Tile::batch_dims, const Bits<bytes>>(view, Tile::batch_in_view(operand, coord)) +
                    (Tile::first_in_view(operand, coord) + first_row) * view.outer_stride;
            EACH (pass, passes) {
                const int row =
                    min(int(pass * 32 + lane_index() % vectors * (32 / vectors) + lane_index() / vectors), rows - 1);
                sources[part][pass] = Reader::row(args, part, coord.along(Tile::axis) + first_row + row, coord.batch);
                offsets[part][pass] = row * int(view.outer_stride / per_vector);
            }
        }
        if (reads_views()) line_end = end_k;
    }

    /// Every tile is copied alike.
    INLINE int whole_tiles() const { return 0x7fffffff; }

    template <bool = false>
    INLINE void load_next(u8 *tile) {
        if (next_k < end_k && rows > 0) {
            if (reads_views() || operand.gathered_vectors >= row_vectors) {
                copy_whole_rows(tile);
            } else if (operand.gathered_vectors == 4) {
                copy_by_runs<4>(tile);
            } else if (operand.gathered_vectors == 2) {
                copy_by_runs<2>(tile);
            } else {
                copy_by_runs<1>(tile);
            }
        }
        next_k += Tile::k;
    }

private:
    static constexpr int bytes = Tile::element_bytes, per_vector = 16 / bytes, row_vectors = Tile::row_bytes / 16;
    static constexpr int warp_rows = divide_up(divide_up(Tile::part_size, warps), 8) * 8,
                         passes = divide_up(warp_rows, 32);

    /// The operand was packed, since its vectors were not whole or not aligned.
    INLINE bool reads_views() const { return operand.gathered_vectors == 0; }

    INLINE void find_offsets(int k) {
        EACH (part, Tile::parts)
            EACH (pass, passes) offsets[part][pass] = Reader::offset(args, part, sources[part][pass], k);
    }

    /// A lone warp takes several cycles for each instruction, so offsets are kept for as long as the rows run on.
    INLINE void copy_whole_rows(u8 *tile) {
        if (next_k >= line_end) {
            find_offsets(next_k);
            line_start = next_k;
            line_end = Reader::line_end(args, next_k);
        }
        copy<row_vectors>(tile, 0, u32(next_k - line_start) / per_vector);
    }

    template <int vectors>
    INLINE void copy_by_runs(u8 *tile) {
#pragma unroll(vectors == 4 ? 2 : 1)
        for (int first = 0; first < row_vectors; first += vectors) {
            const int k = next_k + first * per_vector;
            find_offsets(k < end_k ? k : 0);
            copy<vectors>(tile, first, 0);
        }
    }

    /// Copies `vectors` neighbours of each row, from its `first` in the tile on. They lie `further` than the offsets.
    template <int vectors>
    INLINE void copy(u8 *tile, int first, int further) const {
        constexpr int rows_at_once = 32 / vectors;
        const int in_run = lane_index() % vectors, lane_row = lane_index() / vectors;
        const bool is_past_end = next_k + (first + in_run) * per_vector >= end_k;
        // next_k is never negative. Without it, the assembler would hold a flag for each copy through the whole tile.
        const int rows_left = rows - lane_row + (opaque(next_k) >> 31);
        // The swizzle repeats every 8 rows, so the copies' places differ by constants.
        u32 places[2];
        EACH (i, 2)
            places[i] = opaque(shared_address(tile) + first_row * Tile::row_bytes +
                               swizzled<Tile::row_bytes>(lane_row + 4 * i, (first + in_run) * 16));
        EACH (part, Tile::parts) {
            const uint4 *from = opaque(static_cast<const uint4 *>(origin[part]) + (in_run + further));
            EACH (pass, passes) {
                const int copies = at_most(vectors, divide_up(warp_rows - pass * 32, rows_at_once));
                int at[vectors];
                EACH (i, vectors)
                    if (i < copies) at[i] = __shfl_sync(~0u, offsets[part][pass], i, vectors);
                EACH (i, vectors) {
                    const int row = pass * 32 + i * rows_at_once;
                    if (i < copies)
                        copy_async_or_clear(places[row / 4 % 2] +
                                                (part * Tile::part_size + row / 8 * 8) * Tile::row_bytes,
                                            from + at[i], is_past_end || at[i] == padding_offset, row < rows_left);
                }
            }
        }
    }

    const Arguments &args;
    const OperandParams &operand;
    const int first_row, rows;
    int next_k;
    const int end_k;
    int line_start = 0, line_end = 0; // The part of k that the offsets serve.
    const void *origin[Tile::parts];
    typename Reader::Row sources[Tile::parts][passes];
    int offsets[Tile::parts][passes]; // In vectors, from the origin.
};
