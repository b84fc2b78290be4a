#include "runtime/contraction/tensor_maps.h"

#include "runtime/driver.h"

#include <algorithm>
#include <array>
#include <tuple>

namespace sylvite::runtime {
namespace {

/// A matrix of contiguous lines, and the box that is copied.
struct Lines {
    long long length, count, pitch;
    int box_length, box_count;
    long long slides = 0; // The extent of a last dimension whose stride is 16 bytes, if there is one.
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
        if (lines.slides > 0) add_dimension(lines.slides, 16);
        return fields;
    }

    /// With `is_halved`, each of the sharers keeps its part of the tile to itself.
    void describe_operand(abi::OperandParams &operand, abi::MapFields *fields, const Piece &held, Piece::Axis along,
                          int bytes, int tile_rows, int parts, int sharers, bool is_halved) const {
        const int rows = static_cast<int>(held.extent[along]);
        const int boxes = std::max(parts, sharers);
        const bool transposed = bytes == 2 && operand.form == 1;
        // Rows past the edge are slow to fill, and what stands in their place only reaches sums that are dropped.
        const int box_rows = transposed || boxes > 1 ? static_cast<int>(divide_up(tile_rows, 8LL * boxes)) * 8
                                                     : std::min(tile_rows, rows);
        for (int part = 0; part < parts; part++) {
            const abi::Matrix &view = operand.view[part];
            fields[part] = describe(
                view, held, bytes,
                transposed ? Lines{rows, params_.k, view.inner_stride, 64, tiling_.tile_k / (is_halved ? 1 : sharers)}
                           : Lines{params_.k, rows, view.outer_stride, tiling_.tile_k, box_rows});
        }
        operand.stage_bytes = boxes * box_rows * tiling_.tile_k * bytes / (is_halved ? sharers : 1);
    }

private:
    const abi::ContractionParams &params_;
    const abi::ContractionTraits &traits_;
    const abi::ContractionTiling &tiling_;
};

/// On Blackwell, drivers up to 13.1 set a bit that is wrong for a tensor of under 128 KB. CUTLASS clears it too.
void mend_for_small_tensor(const abi::MapFields &fields, const sylvite_device &device, abi::TensorMap &map) {
    constexpr int last_faulty_driver = 13010;
    constexpr unsigned long long small_bytes = 128ULL << 10, faulty_bit = 1ULL << 21;
    if (device.sm < 100 || driver().version > last_faulty_driver) return;
    unsigned long long span = fields.extents[0] * fields.element_bytes;
    for (int d = 1; d < fields.rank; d++) span += (fields.extents[d] - 1) * fields.strides[d - 1];
    if (span < small_bytes) map.opaque[1] &= ~faulty_bit;
}

void encode(const abi::MapFields &fields, const sylvite_device &device, abi::TensorMap &map) {
    if (fields.rank == 0) return;
    constexpr std::array<cuuint32_t, 5> every_element = {1, 1, 1, 1, 1};
    const unsigned row_bytes = fields.box[0] * fields.element_bytes;
    const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                         : CU_TENSOR_MAP_SWIZZLE_32B;
    const CUtensorMapDataType type = fields.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : fields.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    std::array<cuuint64_t, 5> extents{}, strides{};
    std::ranges::copy(fields.extents, extents.begin());
    std::ranges::copy(fields.strides, strides.begin());
    SYLVITE_DRIVER(cuTensorMapEncodeTiled, reinterpret_cast<CUtensorMap *>(&map), type, fields.rank,
                   reinterpret_cast<void *>(fields.address), extents.data(), strides.data(), fields.box,
                   every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    mend_for_small_tensor(fields, device, map);
}

} // namespace

abi::MapSetOf<abi::MapFields> describe_maps(abi::ContractionParams &p, const HeldPieces &held,
                                            const abi::ContractionTraits &traits, const Plan &plan) {
    const abi::ContractionTiling &t = plan.tiling();
    const Describer describer(p, traits, t);
    abi::MapSetOf<abi::MapFields> set{};
    if (p.k > 0) {
        describer.describe_operand(p.a, &set.a, held.a, Piece::m, traits.a_bytes, t.tile_m, 1, t.cluster_n, false);
        describer.describe_operand(p.b, set.b, held.b, Piece::n, traits.b_bytes, plan.width, traits.sums, t.cluster_m,
                                   t.pairs());
    }
    if (p.store == abi::Store::by_tma)
        set.out = describer.describe(p.out, held.out, traits.out_bytes,
                                     {p.n, p.m, p.out.outer_stride, t.chunk_n, 16, t.has_window ? 1 : 0});
    if (p.uses_window)
        set.window = describer.describe(p.out, held.out, traits.out_bytes,
                                        {p.tile_width, p.m, p.out.outer_stride, t.chunk_n, 16,
                                         1LL * (p.n - p.tile_width) * traits.out_bytes / 16 + 1});
    return set;
}

void encode_maps(const abi::MapSetOf<abi::MapFields> &fields, const sylvite_device &device,
                 abi::ContractionParams &params) {
    encode(fields.a, device, params.a.map[0]);
    for (int i = 0; i < abi::max_sums; i++) encode(fields.b[i], device, params.b.map[i]);
    encode(fields.out, device, params.out_map);
    encode(fields.window, device, params.out_window);
}

} // namespace sylvite::runtime
