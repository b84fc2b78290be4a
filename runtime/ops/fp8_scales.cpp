#include "runtime/ops/fp8_scales.h"

#include <algorithm>
#include <optional>

namespace sylvite::runtime {
namespace {

/// One matrix of an operand.
struct ScaledMatrix {
    int64_t rows, k;
    bool k_first;

    /// There is always a first one, since scales that don't vary along k are read there.
    [[nodiscard]] int64_t k_blocks() const { return std::max<int64_t>(scale_blocks(k), 1); }
    [[nodiscard]] Scales none(sylvite_memory memory) const {
        return {absent(SYLVITE_F32, memory, {rows, k_blocks()}), 0, false, false};
    }

    /// Nothing if the shape is none that scales may have.
    [[nodiscard]] std::optional<Scales> read(const Tensor &scales) const {
        const int64_t row_blocks = scale_blocks(rows);
        if (element_count(scales) == 1)
            return Scales{broadcast(Tensor(scales.data, SYLVITE_F32, {}, scales.memory), {row_blocks, k_blocks()}),
                          scale_block, false, false};

        Tensor matrix = k_first ? scales.transposed() : scales;
        // A vector has one for each row. It can't say whether blocks would lie along the rows or along k.
        if (scales.rank == 1 && scales.shape[0] == rows) matrix = broadcast(scales, {1, rows}).transposed();
        const bool fits = matrix.rank == 2 && (matrix.shape[0] == rows || matrix.shape[0] == row_blocks) &&
                          (matrix.shape[1] == scale_blocks(k) || (matrix.shape[1] == 1 && matrix.shape[0] == rows));
        if (!fits) return std::nullopt;
        if (matrix.shape[1] == 0) return none(scales.memory);
        const bool by_row = matrix.shape[0] != row_blocks;
        return Scales{broadcast(matrix, {matrix.shape[0], k_blocks()}), by_row ? 1 : static_cast<int32_t>(scale_block),
                      matrix.shape[1] > 1, by_row};
    }

    /// Each shape begins with `leading`.
    [[nodiscard]] std::string shapes(const std::string &leading) const {
        const auto pair = [&](int64_t of_rows, int64_t of_k) {
            return concat("[", leading, k_first ? of_k : of_rows, ", ", k_first ? of_rows : of_k, "]");
        };
        return concat(pair(rows, 1), k_first ? " by column, " : " by row, ", pair(rows, scale_blocks(k)),
                      " by 1x128 block, or ", pair(scale_blocks(rows), scale_blocks(k)), " by 128x128 block");
    }
};

Tensor first_of(Tensor stack) {
    std::shift_left(stack.shape, stack.shape + stack.rank, 1);
    std::shift_left(stack.strides, stack.strides + stack.rank, 1);
    stack.rank--;
    return stack;
}

Scales repeated(Scales scales, int64_t count, int64_t stride) {
    scales.values = broadcast(scales.values, {count, scales.values.shape[0], scales.values.shape[1]});
    scales.values.strides[0] = stride;
    return scales;
}

} // namespace

Scales checked_scales(const char *name, const sylvite_tensor *given, int64_t rows, int64_t k, bool k_first,
                      sylvite_memory memory) {
    const ScaledMatrix matrix{rows, k, k_first};
    if (given == nullptr) return matrix.none(memory);
    const Tensor scales = checked_tensor(name, given);
    require_type(name, scales, {SYLVITE_F32});
    if (const std::optional<Scales> read = matrix.read(scales)) return *read;
    fail(SYLVITE_INVALID_ARGUMENT, name, ".shape is ", Shape{shape_of(scales)}, ", but must be one element, ",
         matrix.shapes(""), scales.rank == 1 ? "; scales by block need both their dimensions" : "");
}

Scales checked_stacked_scales(const char *name, const sylvite_tensor *given, int64_t count, int64_t rows, int64_t k,
                              bool k_first, sylvite_memory memory) {
    if (given == nullptr || element_count(checked_tensor(name, given)) == 1)
        return repeated(checked_scales(name, given, rows, k, k_first, memory), count, 0);
    const ScaledMatrix matrix{rows, k, k_first};
    const Tensor scales = checked_tensor(name, given);
    require_type(name, scales, {SYLVITE_F32});
    if (const std::optional<Scales> read = scales.shape[0] == count ? matrix.read(first_of(scales)) : std::nullopt)
        return repeated(*read, count, read->rows == 0 ? 0 : scales.strides[0]);
    fail(SYLVITE_INVALID_ARGUMENT, name, ".shape is ", Shape{shape_of(scales)}, ", but must be one element, [", count,
         "] by matrix, [", count, ", ", rows, "] or ", matrix.shapes(concat(count, ", ")));
}

const char *scaling_name(const Scales &a, const Scales &b, bool weight_only) {
    if (!a.varies_along_k && !b.varies_along_k) return "rows";
    return b.varies_by_row || weight_only ? "groups" : "blocks";
}

} // namespace sylvite::runtime
