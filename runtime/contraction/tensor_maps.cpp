#include "runtime/contraction/tensor_maps.h"

#include "runtime/driver.h"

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

class Encoder {
public:
    Encoder(const abi::ContractionParams &params, const abi::ContractionTraits &traits,
            const abi::ContractionTiling &tiling)
        : params_(params), traits_(traits), tiling_(tiling) {}

    void encode(abi::TensorMap &map, const abi::Matrix &matrix, int bytes, const Lines &lines) const {
        constexpr size_t most = 2 + abi::max_batch_dims;
        std::array<cuuint64_t, most> extents = {static_cast<cuuint64_t>(lines.length),
                                                static_cast<cuuint64_t>(lines.count)};
        std::array<cuuint64_t, most - 1> strides = {static_cast<cuuint64_t>(lines.pitch * bytes)};
        for (int d = 0; d < abi::max_batch_dims; d++) {
            const bool is_broadcast = matrix.batch_stride[d] == 0;
            extents[2 + d] = is_broadcast ? 1 : params_.batch[d];
            strides[1 + d] = is_broadcast ? strides[0] : matrix.batch_stride[d] * bytes;
        }
        const int rank = 2 + traits_.batch_dims + (lines.slides > 0 ? 1 : 0);
        if (lines.slides > 0) std::tie(extents.at(rank - 1), strides.at(rank - 2)) = std::pair(lines.slides, 16);
        const std::array<cuuint32_t, most> box = {static_cast<cuuint32_t>(lines.box_length),
                                                  static_cast<cuuint32_t>(lines.box_count), 1, 1, 1};
        constexpr std::array<cuuint32_t, most> every_element = {1, 1, 1, 1, 1};
        const int row_bytes = lines.box_length * bytes;
        const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                           : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                             : CU_TENSOR_MAP_SWIZZLE_32B;
        const CUtensorMapDataType type = bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                         : bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                      : CU_TENSOR_MAP_DATA_TYPE_UINT32;
        SYLVITE_DRIVER(cuTensorMapEncodeTiled, reinterpret_cast<CUtensorMap *>(&map), type, rank,
                       reinterpret_cast<void *>(matrix.data), extents.data(), strides.data(), box.data(),
                       every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE,
                       CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    }

    void encode_operand(abi::OperandParams &operand, int rows, int bytes, int tile_rows, int parts, int sharers) const {
        const int boxes = std::max(parts, sharers);
        const bool transposed = bytes == 2 && operand.form == 1;
        // Rows past the edge are slow to fill, and what stands in their place only reaches sums that are dropped.
        const int box_rows = transposed || boxes > 1 ? static_cast<int>(divide_up(tile_rows, 8LL * boxes)) * 8
                                                     : std::min(tile_rows, rows);
        for (int part = 0; part < parts; part++) {
            const abi::Matrix &view = operand.view[part];
            encode(operand.map[part], view, bytes,
                   transposed ? Lines{rows, params_.k, view.inner_stride, 64, tiling_.tile_k / sharers}
                              : Lines{params_.k, rows, view.outer_stride, tiling_.tile_k, box_rows});
        }
        operand.stage_bytes = boxes * box_rows * tiling_.tile_k * bytes;
    }

private:
    const abi::ContractionParams &params_;
    const abi::ContractionTraits &traits_;
    const abi::ContractionTiling &tiling_;
};

} // namespace

void encode_tensor_maps(abi::ContractionParams &p, const abi::ContractionTraits &traits, const Plan &plan) {
    const abi::ContractionTiling &t = plan.tiling();
    const Encoder encoder(p, traits, t);
    if (p.k > 0) {
        encoder.encode_operand(p.a, p.m, traits.a_bytes, t.tile_m, 1, t.cluster_n);
        encoder.encode_operand(p.b, p.n, traits.b_bytes, plan.width, traits.sums, t.cluster_m);
    }
    if (p.store != abi::Store::by_tma) return;
    encoder.encode(p.out_map, p.out, traits.out_bytes,
                   {p.n, p.m, p.out.outer_stride, t.chunk_n, 16, t.has_window ? 1 : 0});
    if (p.uses_window)
        encoder.encode(p.out_window, p.out, traits.out_bytes,
                       {p.tile_width, p.m, p.out.outer_stride, t.chunk_n, 16,
                        1LL * (p.n - p.tile_width) * traits.out_bytes / 16 + 1});
}

} // namespace sylvite::runtime
