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
        : args(args), operand(operand), first_row(warp * warp_rows),
          rows(min(used_rows - first_row, warp_rows)), next_k(steps.first * Tile::k),
          end_k(min(k, (steps.first + steps.count) * Tile::k)) {
        if (next_k >= end_k || rows <= 0) return;
        EACH (part, Tile::parts) {
            const Matrix &view = operand.view[part];
            origin[part] = Reader::origin(args, part);
            if (reads_views())
                origin[part] = batch_data<Tile::batch_dims, const Bits<bytes>>(view, Tile::batch_in_view(operand, coord)) +
                               (Tile::first_in_view(operand, coord) + first_row) * view.outer_stride;
            EACH (pass, passes)
                sources[part][pass] = Reader::row(
                    args, part, coord.along(Tile::axis) + first_row + min(pass * 32 + lane_index(), rows - 1), coord.batch);
        }
    }

    /// Every tile is copied alike.
    INLINE int whole_tiles() const { return 0x7fffffff; }

    template <bool = false>
    INLINE void load_next(u8 *tile) {
        if (next_k < end_k && rows > 0) {
            if (reads_views() || operand.gathered_vectors >= row_vectors) {
                copy<row_vectors>(tile);
            } else if (operand.gathered_vectors == 4) {
                copy<4>(tile);
            } else if (operand.gathered_vectors == 2) {
                copy<2>(tile);
            } else {
                copy<1>(tile);
            }
        }
        next_k += Tile::k;
    }

private:
    static constexpr int bytes = Tile::element_bytes, per_vector = 16 / bytes, row_vectors = Tile::row_bytes / 16;
    static constexpr int warp_rows = divide_up(Tile::part_size, warps), passes = divide_up(warp_rows, 32);

    /// The operand was packed, since its vectors were not whole or not aligned.
    INLINE bool reads_views() const { return operand.gathered_vectors == 0; }

    /// In vectors, from the origin.
    INLINE int offset(int part, int pass, int k) const {
        if (!reads_views()) return Reader::offset(args, part, sources[part][pass], k);
        return (pass * 32 + lane_index()) * int(operand.view[part].outer_stride / per_vector) + u32(k) / per_vector;
    }

    /// A row has this many neighbouring `vectors` at a time.
    template <int vectors>
    INLINE void copy(u8 *tile) const {
        constexpr int rows_at_once = 32 / vectors;
        const int in_run = lane_index() % vectors, lane_row = lane_index() / vectors;
#pragma unroll 1
        for (int first = 0; first < row_vectors; first += vectors) {
            const int k = next_k + first * per_vector;
            const bool is_past_end = k + in_run * per_vector >= end_k;
            EACH (part, Tile::parts) {
                const uint4 *from = static_cast<const uint4 *>(origin[part]) + in_run;
                EACH (pass, passes) {
                    const int own = offset(part, pass, k < end_k ? k : 0);
                    EACH (i, vectors) {
                        if (pass * 32 + i * rows_at_once >= warp_rows) break;
                        const int at = __shfl_sync(~0u, own, i * rows_at_once + lane_row);
                        const int row = pass * 32 + i * rows_at_once + lane_row;
                        if (row < rows)
                            copy_async_or_clear(tile + swizzled<Tile::row_bytes>(part * Tile::part_size + first_row + row, (first + in_run) * 16),
                                                reinterpret_cast<const u8 *>(from + at), is_past_end || at == padding_offset);
                    }
                }
            }
        }
    }

    const Arguments &args;
    const OperandParams &operand;
    const int first_row, rows;
    int next_k;
    const int end_k;
    const void *origin[Tile::parts];
    typename Reader::Row sources[Tile::parts][passes];
};
