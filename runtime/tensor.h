// Checks on callers' tensors, and views of them.
#pragma once
#include "runtime/failure.h"

#include <span>

namespace sylvite::runtime {

/// Halide's sizes are 32-bit, and kernels need room to step past the last tile.
constexpr int64_t largest_extent = (int64_t{1} << 31) - 65536;

/// A checked copy. Dimensions of one element, and all those of an empty tensor, get a stride of 0, or 1 if innermost.
Tensor checked_tensor(const char *name, const sylvite_tensor *given);

inline std::span<const int64_t> shape_of(const sylvite_tensor &tensor) {
    return {tensor.shape, static_cast<size_t>(tensor.rank)};
}

int64_t element_count(const sylvite_tensor &tensor);

/// Print as "[2, 3]" and "bf16", and cost nothing unless printed.
struct Shape {
    std::span<const int64_t> sizes;
};
struct TypeName {
    sylvite_type type;
};
std::ostream &operator<<(std::ostream &out, Shape shape);
std::ostream &operator<<(std::ostream &out, TypeName type);

/// Whether two views may share a byte. Interleaved windows of one array do not.
bool may_overlap(const sylvite_tensor &a, const sylvite_tensor &b);
/// Whether two of a view's elements may be one.
bool may_overlap_itself(const sylvite_tensor &tensor);
bool is_same_view(const sylvite_tensor &a, const sylvite_tensor &b);

} // namespace sylvite::runtime
