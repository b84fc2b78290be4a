// Checks a 4-bit weight, or a stack of them.
#pragma once
#include <sylvite/four_bit.h>

#include "runtime/ops/operation.h"

namespace sylvite::runtime {

/// What messages call a weight and its members.
struct FourBitNames {
    const char *whole, *codes, *scales, *zeros, *group_size;
};

struct CheckedFourBits {
    /// Its rows have `k` elements, and its tensors this `rank`.
    CheckedFourBits(const FourBitNames &names, const sylvite_4bit_weight *given, int64_t k, int rank = 2);

    [[nodiscard]] int64_t rows() const { return from_end(codes, 2); }
    [[nodiscard]] bool is_mxfp4() const { return scales.type == SYLVITE_U8; }
    [[nodiscard]] const char *format() const { return is_mxfp4() ? "mxfp4" : "int4"; }
    /// The least for which 32 << shift covers a group.
    [[nodiscard]] int32_t group_shift() const;
    /// The activations that it multiplies.
    void require_type_of(const Tensor &x) const;

    Tensor codes, scales, zeros;
    int64_t group_size;
    bool has_zeros;
};

} // namespace sylvite::runtime
