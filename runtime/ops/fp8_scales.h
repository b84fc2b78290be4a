// Reads what an FP8 operand's scales cover from their shape.
#pragma once
#include "runtime/ops/operation.h"

namespace sylvite::runtime {

constexpr int64_t scale_block = 128;

constexpr int64_t scale_blocks(int64_t extent) {
    return (extent + scale_block - 1) / scale_block;
}

struct Scales {
    Tensor values; // [rows or their blocks, blocks of k], with strides of 0 where one scale serves many.
    int32_t rows;  // How many of the operand's rows one row of `values` serves: 1 or 128, or 0 with no scales.
    bool varies_along_k;
    bool varies_by_row;
};

/// The operand has `rows` rows of `k`. If `k_first`, it and its scales are given transposed.
Scales checked_scales(const char *name, const sylvite_tensor *given, int64_t rows, int64_t k, bool k_first,
                      sylvite_memory memory);

/// Likewise for `count` such operands, at least one. The scales, and their `values`, have that as a first dimension.
Scales checked_stacked_scales(const char *name, const sylvite_tensor *given, int64_t count, int64_t rows, int64_t k,
                              bool k_first, sylvite_memory memory);

/// The word for these scales in a pipeline's name.
const char *scaling_name(const Scales &a, const Scales &b, bool weight_only);

} // namespace sylvite::runtime
