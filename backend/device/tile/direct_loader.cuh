// Loads an operand from global memory straight into a warp's fragments, by elements, so any strides will do.
#pragma once
#include "tile/fragment.cuh"
#include "tile/operand_tile.cuh"

/// For one tile of the output. A lane takes every fourth k: any order will do, as long as both operands have the same.
template <class Tile>
class DirectLoader {
public:
    static constexpr int blocks = Tile::size / 16;
    /// Each is 16 rows: low and high rows at low k, then at high k.
    using Fragments = u32[blocks][4];

    /// Rows past the edge repeat the last one.
    INLINE DirectLoader(const OperandParams &operand, const TileCoord &coord)
        : stride(4 * operand.view[0].inner_stride) {
        const Matrix &view = operand.view[0];
        const u16 *first = batch_data<Tile::batch_dims, const u16>(view, Tile::batch_in_view(operand, coord)) +
                           lane_k() * view.inner_stride;
        EACH (i, 2 * blocks) {
            const int row = coord.along(Tile::axis) + i * 8 + Fragment<16>::lane_row();
            from[i] = first + (min(row, operand.rows - 1) - operand.corner.row) * view.outer_stride;
        }
    }

    /// The next 16 along k, with zeros after the first `count`.
    INLINE void load_next(Fragments &to, int count = 16) {
        EACH (row, 2 * blocks) {
            u32 elements[4];
            EACH (i, 4) {
                elements[i] = lane_k() + 4 * i < count ? *from[row] : 0;
                from[row] += stride;
            }
            EACH (half, 2)
                to[row / 2][row % 2 + 2 * half] = __byte_perm(elements[2 * half], elements[2 * half + 1], 0x5410);
        }
    }

private:
    static INLINE int lane_k() { return threadIdx.x % 4; }

    const i64 stride;
    const u16 *from[2 * blocks];
};
