#include "runtime/ops/fp8_scales.h"

namespace sylvite::runtime {

Scales checked_scales(const char *name, const sylvite_tensor *given, int64_t rows, int64_t k, bool k_first,
                      sylvite_memory memory) {
    // There is always a first block of k, since scales that don't vary along k are read there.
    const int64_t k_blocks = std::max<int64_t>(scale_blocks(k), 1), row_blocks = scale_blocks(rows);
    const Scales none{absent(SYLVITE_F32, memory, {rows, k_blocks}), 0, false, false};
    if (given == nullptr) return none;

    const Tensor scales = checked_tensor(name, given);
    require_type(name, scales, {SYLVITE_F32});
    if (element_count(scales) == 1)
        return {broadcast(Tensor(scales.data, SYLVITE_F32, {}, scales.memory), {row_blocks, k_blocks}), scale_block,
                false, false};

    Tensor matrix = k_first ? scales.transposed() : scales;
    // A vector has one for each row. It can't say whether blocks would lie along the rows or along k.
    if (scales.rank == 1 && scales.shape[0] == rows) matrix = broadcast(scales, {1, rows}).transposed();
    const bool fits = matrix.rank == 2 && (matrix.shape[0] == rows || matrix.shape[0] == row_blocks) &&
                      (matrix.shape[1] == scale_blocks(k) || (matrix.shape[1] == 1 && matrix.shape[0] == rows));
    if (!fits) {
        const auto pair = [&](int64_t of_rows, int64_t of_k) {
            return k_first ? concat("[", of_k, ", ", of_rows, "]") : concat("[", of_rows, ", ", of_k, "]");
        };
        require(false, name, ".shape is ", Shape{shape_of(scales)}, ", but must be one element, ", pair(rows, 1),
                k_first ? " by column, " : " by row, ", pair(rows, scale_blocks(k)), " by 1x128 block, or ",
                pair(row_blocks, scale_blocks(k)), " by 128x128 block",
                scales.rank == 1 ? "; scales by block need both their dimensions" : "");
    }
    if (matrix.shape[1] == 0) return none;
    const bool by_row = matrix.shape[0] != row_blocks;
    return {broadcast(matrix, {matrix.shape[0], k_blocks}), by_row ? 1 : static_cast<int32_t>(scale_block),
            matrix.shape[1] > 1, by_row};
}

const char *scaling_name(const Scales &a, const Scales &b, bool weight_only) {
    if (!a.varies_along_k && !b.varies_along_k) return "rows";
    return b.varies_by_row || weight_only ? "groups" : "blocks";
}

} // namespace sylvite::runtime
