#include "runtime/ops/four_bit_weight.h"

#include <bit>

namespace sylvite::runtime {

constexpr int64_t least_group = 32;

CheckedFourBits::CheckedFourBits(const FourBitNames &names, const sylvite_4bit_weight *given, int64_t k, int rank)
    : codes(checked_tensor(names.codes, checked_struct(names.whole, given).codes)),
      scales(checked_tensor(names.scales, given->scales)), zeros(scales), group_size(given->group_size),
      has_zeros(given->zeros != nullptr) {
    require_type(names.codes, codes, {SYLVITE_U8}, ", with two codes in each byte");
    require_rank(names.codes, codes, rank, rank);
    const auto with_rows_of = [&](sylvite_type type, int64_t length) {
        return rank == 2 ? absent(type, codes.memory, {rows(), length})
                         : absent(type, codes.memory, {codes.shape[0], rows(), length});
    };
    require_shape(names.codes, codes, shape_of(with_rows_of(SYLVITE_U8, (k + 1) / 2)),
                  ", to hold each row at two to a byte");
    require_type(names.scales, scales, {SYLVITE_BF16, SYLVITE_F16, SYLVITE_U8}, ", the last for MXFP4");
    if (is_mxfp4()) {
        require(group_size == least_group, names.group_size, " is ", group_size, ", but must be 32 for MXFP4");
        require(!has_zeros, names.zeros, " is given, but MXFP4 has none");
    }
    const bool is_one_group = group_size >= std::max<int64_t>(k, 1);
    require(is_one_group || (group_size >= least_group && std::has_single_bit(static_cast<uint64_t>(group_size))),
            names.group_size, " is ", group_size, ", but must be a power of two from 32, or cover a whole row of ", k);
    if (is_one_group) group_size = std::max<int64_t>(k, 1);
    const int64_t groups = (k + group_size - 1) / group_size;
    require_shape(names.scales, scales, shape_of(with_rows_of(scales.type, groups)),
                  ", one for each group of each row");

    zeros = has_zeros ? checked_tensor(names.zeros, given->zeros) : with_rows_of(SYLVITE_U8, groups);
    require_type(names.zeros, zeros, {SYLVITE_U8}, ", with one in each byte");
    require_shape(names.zeros, zeros, shape_of(scales), ", as the scales' is");
    // The pipelines clamp to the last group, so there must be one.
    for (Tensor *by_group : {&scales, &zeros})
        if (groups == 0) *by_group = with_rows_of(by_group->type, 1);
}

int32_t CheckedFourBits::group_shift() const {
    return static_cast<int32_t>(std::bit_width(static_cast<uint64_t>((group_size - 1) / least_group)));
}

void CheckedFourBits::require_type_of(const Tensor &x) const {
    if (is_mxfp4()) {
        require_type("x", x, {SYLVITE_BF16}, " for MXFP4");
    } else {
        require_type("x", x, {scales.type}, ", as the scales' is");
    }
}

} // namespace sylvite::runtime
