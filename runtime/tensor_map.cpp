#include "runtime/tensor_map.h"

#include "planning/families.h"
#include "runtime/driver.h"

#include <algorithm>
#include <array>

namespace sylvite::runtime {
namespace {

/// On Blackwell, drivers up to 13.1 set a bit that is wrong for a tensor of under 128 KB. CUTLASS clears it too.
void mend_for_small_tensor(const abi::MapFields &fields, const sylvite_device &device, abi::TensorMap &map) {
    constexpr int last_faulty_driver = 13010;
    constexpr unsigned long long small_bytes = 128ULL << 10, faulty_bit = 1ULL << 21;
    if (!planning::family_of(device.sm).has_small_map_fault || driver().version > last_faulty_driver) return;
    unsigned long long span = fields.extents[0] * fields.element_bytes;
    for (int d = 1; d < fields.rank; d++) span += (fields.extents[d] - 1) * fields.strides[d - 1];
    if (span < small_bytes) map.opaque[1] &= ~faulty_bit;
}

} // namespace

void encode_map(const abi::MapFields &fields, const sylvite_device &device, abi::TensorMap &map) {
    if (fields.rank == 0) return;
    constexpr std::array<cuuint32_t, 5> every_element = {1, 1, 1, 1, 1};
    const unsigned row_bytes = fields.box[0] * fields.element_bytes;
    const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                         : CU_TENSOR_MAP_SWIZZLE_32B;
    const CUtensorMapDataType type = fields.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                                     : fields.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_UINT32;
    // A box that takes part of a line of the cache leaves the rest for the next step, and DRAM is slow to give parts.
    const bool takes_whole_lines = row_bytes == 128 && (fields.address | fields.strides[0]) % 128 == 0;
    const CUtensorMapL2promotion promotion =
        takes_whole_lines ? CU_TENSOR_MAP_L2_PROMOTION_NONE : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    std::array<cuuint64_t, 5> extents{}, strides{};
    std::ranges::copy(fields.extents, extents.begin());
    std::ranges::copy(fields.strides, strides.begin());
    SYLVITE_DRIVER(cuTensorMapEncodeTiled, reinterpret_cast<CUtensorMap *>(&map), type, fields.rank,
                   reinterpret_cast<void *>(fields.address), extents.data(), strides.data(), fields.box,
                   every_element.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                   CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    mend_for_small_tensor(fields, device, map);
}

} // namespace sylvite::runtime
