#include "runtime/contraction/tensor_maps.h"

#include "runtime/tensor_map.h"

#include <algorithm>
#include <climits>
#include <tuple>

namespace sylvite::runtime {
namespace {

using planning::round_up;

/// A matrix of contiguous lines, and the box that is copied.
struct Lines {
    long long length, count, pitch;
    int box_length, box_count;
    long long last_extent = 0, last_stride = 16; // Of a dimension after the batches', if there is one. In bytes.
};

/// How a launch cuts an operand into tiles.
struct OperandTiling {
    Piece::Axis along;
    int bytes, rows, parts, sharers;
    std::optional<LinesOfK> lines;
    bool is_halved = false; // Each of the sharers keeps its part of the tile to itself.
};

class Describer {
public:
    Describer(const abi::ContractionParams &params, const abi::ContractionTraits &traits,
              const abi::ContractionTiling &tiling)
        : params_(params), traits_(traits), tiling_(tiling) {}

    [[nodiscard]] abi::MapFields describe(const abi::Matrix &matrix, const Piece &held, int bytes,
                                          const Lines &lines) const {
        abi::MapFields fields{matrix.data, matrix.pointers, {}, {}, {1, 1, 1, 1, 1}, 2, bytes};
        std::tie(fields.extents[0], fields.extents[1], fields.strides[0]) =
            std::tuple(lines.length, lines.count, lines.pitch * bytes);
        std::tie(fields.box[0], fields.box[1]) = std::pair(lines.box_length, lines.box_count);
        const auto add_dimension = [&](long long extent, long long stride) {
            fields.strides[fields.rank - 1] = stride;
            fields.extents[fields.rank++] = extent;
        };
        for (int d = 0; d < traits_.batch_dims; d++) {
            const bool is_broadcast = matrix.batch_stride[d] == 0;
            add_dimension(is_broadcast ? 1 : held.extent[Piece::batch + d],
                          (is_broadcast ? lines.pitch : matrix.batch_stride[d]) * bytes);
        }
        if (lines.last_extent > 0) add_dimension(lines.last_extent, lines.last_stride);
        return fields;
    }

    void describe_operand(abi::OperandParams &operand, abi::MapFields *fields, const Piece &held,
                          const OperandTiling &tile) const {
        const long long rows = held.extent[tile.along];
        const bool transposed = tile.bytes == 2 && operand.format == 1;
        const auto map_for = [&](const abi::Matrix &view, const abi::Boxes &boxes) {
            if (transposed)
                return describe(view, held, tile.bytes, {rows, params_.k, view.inner_stride, 64, boxes.height});
            const auto [length, stride] = tile.lines.value_or(LinesOfK{params_.k});
            return describe(view, held, tile.bytes,
                            {length, rows, view.outer_stride, tiling_.tile_k, boxes.height,
                             tile.lines ? params_.k / length : 0, stride * tile.bytes});
        };
        if (tile.lines) operand.line_steps = abi::Divisor::of(planning::divide_up(tile.lines->length, tiling_.tile_k));
        // Rows past the edge are slow to fill, and what stands in their place only reaches outputs that are dropped.
        const bool may_fit = tile.parts == 1 && !tile.is_halved;
        operand.boxes[0] = boxes_for(may_fit ? std::min(tile.rows, operand.rows) : tile.rows, tile, transposed);
        for (int part = 0; part < tile.parts; part++) fields[part] = map_for(operand.view[part], operand.boxes[0]);

        operand.edge_row = INT_MAX;
        const int edge_rows = operand.rows % tile.rows;
        const bool lies_on_grid = !traits_.is_grouped || tile.along != Piece::m;
        const bool has_edge = lies_on_grid && edge_rows > 0 && held.first[tile.along] + rows == operand.rows;
        if (!may_fit || !has_edge || (tiling_.device_maps && !transposed)) return;
        const abi::Boxes fitted = boxes_for(edge_rows, tile, transposed);
        if (fitted.bytes == operand.boxes[0].bytes && fitted.span == operand.boxes[0].span) return;
        operand.edge_row = operand.rows - edge_rows;
        operand.boxes[1] = fitted;
        if (fitted.height == operand.boxes[0].height) return;
        operand.boxes[1].map = 1;
        fields[1] = map_for(operand.view[0], fitted);
    }

private:
    /// Boxes that cover a tile's first `rows`.
    [[nodiscard]] abi::Boxes boxes_for(int rows, const OperandTiling &tile, bool transposed) const {
        const int row_bytes = tiling_.tile_k * tile.bytes, holders = tile.is_halved ? tile.sharers : 1;
        if (transposed) {
            const int span = round_up(rows, 64);
            return {0, tiling_.tile_k * holders / tile.sharers, span, span * row_bytes / holders};
        }
        const int count = std::max(tile.parts, tile.sharers);
        if (count == 1) return {0, rows, rows, rows * row_bytes};
        const int height = round_up(rows, 8 * count) / count;
        return {0, height, round_up(rows, 8), count * height * row_bytes / holders};
    }

    const abi::ContractionParams &params_;
    const abi::ContractionTraits &traits_;
    const abi::ContractionTiling &tiling_;
};

} // namespace

abi::MapSetOf<abi::MapFields> describe_maps(abi::ContractionParams &p, const HeldPieces &held,
                                            const abi::ContractionTraits &traits, const planning::Plan &plan) {
    const abi::ContractionTiling &t = plan.tiling();
    const Describer describer(p, traits, t);
    abi::MapSetOf<abi::MapFields> set{};
    if (p.k > 0) {
        if (!t.gathers_a)
            describer.describe_operand(p.a, set.a, held.a,
                                       {Piece::m, traits.a_bytes, plan.tile_m(), 1, plan.cluster_n, held.a_lines});
        if (!t.gathers_b)
            describer.describe_operand(
                p.b, set.b, held.b,
                {Piece::n, traits.b_bytes, plan.tile_n(), traits.products, plan.cluster_m, held.b_lines, t.pairs()});
    }
    const abi::OutputParams &out = p.out;
    const auto map_of_output = [&](long long length, long long slides) {
        return describer.describe(
            out.matrix, held.out, traits.out_bytes,
            {length, out.m, out.matrix.outer_stride, t.chunk_n, t.swap_operands ? 8 : 16, slides});
    };
    if (out.store == abi::Store::by_tma) set.out[0] = map_of_output(out.n, t.has_window ? 1 : 0);
    if (out.uses_window) set.out[1] = map_of_output(out.tile.n, 1LL * (out.n - out.tile.n) * traits.out_bytes / 16 + 1);
    return set;
}

void encode_maps(const abi::MapSetOf<abi::MapFields> &fields, const sylvite_device &device,
                 abi::ContractionParams &params) {
    for (int i = 0; i < 2; i++) {
        encode_map(fields.a[i], device, params.a.map[i]);
        encode_map(fields.b[i], device, params.b.map[i]);
        encode_map(fields.out[i], device, params.out.map[i]);
    }
}

} // namespace sylvite::runtime
