// Loads an operand's tiles by cp.async, 16 bytes a thread.
#pragma once
#include "instructions/mma.cuh"
#include "tile/operand_tile.cuh"

/// For one tile of the output. A line is what is contiguous: a row, or one k if the format is transposed.
template <class Tile, class Format, int threads>
class AsyncLoader {
public:
    INLINE AsyncLoader(const OperandParams &operand, int k, const TileCoord &coord, StepRange steps)
        : rows_left(operand.rows - coord.along(Tile::axis)),
          k_left(min(k - steps.first * Tile::k - steps.shift, steps.count * Tile::k)) {
        EACH (part, Tile::parts) {
            const Matrix &view = operand.view[part];
            pitch[part] = (Format::transposed ? view.inner_stride : view.outer_stride) * element_bytes;
            const i64 corner = Tile::first_in_view(operand, coord) * view.outer_stride +
                               (steps.first * Tile::k + steps.shift) * view.inner_stride;
            const auto *data =
                batch_data<Tile::batch_dims, const Bits<element_bytes>>(view, Tile::batch_in_view(operand, coord));
            from[part] = reinterpret_cast<const u8 *>(data + corner) + line() * pitch[part] + byte();
        }
    }

    /// How many of the next tiles cross no edge.
    INLINE int whole_tiles() const { return rows_left >= Tile::part_size ? k_left / Tile::k : 0; }

    /// Past any edge it fills with zeros, which takes several more instructions for each copy.
    template <bool is_whole>
    INLINE void load_next(u8 *tile) {
        const int lines_left = (Format::transposed ? k_left : rows_left) - line();
        const int along_line = min(Format::transposed ? rows_left : k_left, line_bytes / element_bytes);
        const int bytes = max(min(along_line * element_bytes - byte(), 16), 0);
        EACH (part, Tile::parts) {
            const u8 *source = from[part];
            EACH (pass, passes) {
                if (has_line(pass) && is_whole) copy_async(to(tile, part, pass), source);
                if (has_line(pass) && !is_whole)
                    copy_async(to(tile, part, pass), source, pass * lines_per_pass < lines_left ? bytes : 0);
                source += lines_per_pass * pitch[part];
            }
            from[part] += Format::transposed ? Tile::k * pitch[part] : line_bytes;
        }
        k_left -= Tile::k;
    }

private:
    static constexpr int element_bytes = Tile::element_bytes;
    static constexpr int lines = Format::transposed ? Tile::k : Tile::part_size;
    static constexpr int line_bytes = Format::transposed ? Tile::part_size * element_bytes : Tile::row_bytes;
    static constexpr int per_line = line_bytes / 16, lines_per_pass = threads / per_line;
    static constexpr int passes = divide_up(lines, lines_per_pass);

    static INLINE int line() { return threadIdx.x / per_line; }
    static INLINE int byte() { return threadIdx.x % per_line * 16; }
    static INLINE bool has_line(int pass) {
        return lines % lines_per_pass == 0 || pass * lines_per_pass + line() < lines;
    }

    static INLINE u8 *to(u8 *tile, int part, int pass) {
        if constexpr (Format::transposed)
            return tile + swizzled<Tile::size * 2>(line() + pass * lines_per_pass, part * line_bytes + byte());
        return tile + (part * lines + pass * lines_per_pass) * line_bytes + swizzled<line_bytes>(line(), byte());
    }

    const u8 *from[Tile::parts];
    i64 pitch[Tile::parts];
    int rows_left, k_left;
};
