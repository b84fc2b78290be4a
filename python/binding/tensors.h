// PyTorch's tensors as the C API takes them, with a copy only where no view has the rank and strides that it needs.
#pragma once
#include "abi/text.h"

#include <sylvite/runtime.h>

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

namespace sylvite::binding {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Sizes = std::vector<int64_t>;

/// _failures.py knows it by its first words, since later versions of PyTorch raise this type as a RuntimeError.
template <class... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
    throw std::invalid_argument(concat("Bad argument: ", parts...));
}

/// The stable ABI can't raise torch.OutOfMemoryError, so _failures.py knows it by its first words.
[[noreturn]] void run_out_of_memory(const Tensor &like, const std::string &cause);

std::string name_of(ScalarType type);
ScalarType dtype_of(sylvite_type type);
std::string listed(std::span<const int64_t> sizes);
std::span<const int64_t> sizes_of(const Tensor &tensor);
/// The shape of `x`, with another last size.
Sizes with_columns(const Tensor &x, int64_t columns);
void require_shape(const char *name, const Tensor &tensor, std::span<const int64_t> sizes, const char *why);

/// On the device of `like`. Without strides it is contiguous.
Tensor new_tensor(const Tensor &like, std::span<const int64_t> sizes, ScalarType type, Sizes strides = {});
Tensor packed_copy(const char *name, const Tensor &tensor, ScalarType type);
void copy_into(const Tensor &to, const Tensor &from);

/// It stands for NULL if the tensor was not given.
struct View : sylvite_tensor {
    OptionalTensor copy; // What it describes, if not the tensor itself.

    View() : sylvite_tensor{} {}
    operator const sylvite_tensor *() const { return struct_size != 0 ? this : nullptr; }

    [[nodiscard]] View transposed(int first = 0, int second = 1) const;
    /// The first or second half of an even number of rows. One element serves as both.
    [[nodiscard]] View half(int which) const;
};

/// It checks that the tensor's memory is there, which the C API takes on trust.
View view_of(const char *name, const Tensor &tensor);
/// Its dimensions merge into one between each of `cuts` and the next.
View merged(const char *name, const Tensor &tensor, std::initializer_list<int64_t> cuts);
/// Its leading dimensions are evenly spaced rows. They stay apart, for the sake of messages, unless there are too many.
View rows_of(const char *name, const Tensor &tensor);
/// The dimensions before `dim` merge into one, and so do those after it. Gives the view, and where `dim` is in it.
std::pair<View, int> lines_of(const char *name, const Tensor &tensor, int64_t dim);
/// Its elements in some order, in at most two dimensions if it has too many, or if they would not merge into two.
View whole_of(const char *name, const Tensor &tensor);

inline View view_of(const char *name, const OptionalTensor &tensor) {
    return tensor ? view_of(name, *tensor) : View();
}

inline View rows_of(const char *name, const OptionalTensor &tensor) {
    return tensor ? rows_of(name, *tensor) : View();
}

/// Its elements as a vector.
inline View vector_of(const char *name, const OptionalTensor &tensor) {
    return tensor ? merged(name, *tensor, {}) : View();
}

} // namespace sylvite::binding
