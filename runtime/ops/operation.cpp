#include "runtime/ops/operation.h"

#include <algorithm>
#include <vector>

namespace sylvite::runtime {
namespace {

bool is_named(std::string_view name, std::initializer_list<std::string_view> words) {
    name.remove_prefix(std::string_view("sylvite").size());
    for (const std::string_view word : words) {
        if (!name.starts_with('_') || !name.substr(1).starts_with(word)) return false;
        name.remove_prefix(1 + word.size());
    }
    return name.empty();
}

} // namespace

const sylvite_pipeline &find_pipeline(const PipelineList list, std::initializer_list<std::string_view> words) {
    for (; *list != nullptr; list++)
        if (is_named((*list)()->name, words)) return *(*list)();
    fail(SYLVITE_UNSUPPORTED, "this build leaves out the pipeline ", join(words, "_"), "; see SYLVITE_PIPELINES");
}

void require_type(const char *name, const Tensor &tensor, std::initializer_list<sylvite_type> allowed,
                  const char *why) {
    if (std::ranges::count(allowed, tensor.type) > 0) return;
    std::vector<TypeName> names;
    for (const sylvite_type type : allowed) names.push_back({type});
    require(false, name, ".type is ", TypeName{tensor.type}, ", but must be ", join(names, " or "), why);
}

void require_rank(const char *name, const Tensor &tensor, int least, int most) {
    if (tensor.rank < least || tensor.rank > most)
        require(false, name, ".rank is ", tensor.rank, ", but must be ",
                least == most ? concat(least) : concat("from ", least, " to ", most));
}

void require_shape(const char *name, const Tensor &tensor, std::span<const int64_t> shape, const char *why) {
    require(std::ranges::equal(shape_of(tensor), shape), name, ".shape is ", Shape{shape_of(tensor)}, ", but must be ",
            Shape{shape}, why);
}

Tensor as_rows(const char *name, const Tensor &tensor) {
    require_rank(name, tensor, 1, SYLVITE_MAX_RANK);
    int64_t rows = 1, pitch = 0;
    for (int d = tensor.rank - 2; d >= 0; d--) {
        if (tensor.shape[d] == 1) continue;
        if (rows == 1) pitch = tensor.strides[d];
        require(tensor.strides[d] == rows * pitch, name, ".strides is ",
                Shape{{tensor.strides, shape_of(tensor).size()}},
                ", but its leading dimensions must form evenly spaced rows");
        rows *= tensor.shape[d];
    }
    Tensor matrix(tensor.data, tensor.type, {rows, from_end(tensor, 1)}, tensor.memory);
    matrix.strides[0] = pitch;
    matrix.strides[1] = tensor.strides[tensor.rank - 1];
    return matrix;
}

Tensor some_rows(Tensor tensor, int64_t first, int64_t count) {
    if (tensor.data != nullptr && element_count(tensor) > 0)
        tensor.data = static_cast<char *>(tensor.data) +
                      first * tensor.strides[0] * static_cast<int64_t>(sylvite_type_bytes(tensor.type));
    tensor.shape[0] = std::clamp<int64_t>(tensor.shape[0] - first, 0, count);
    return tensor;
}

Tensor broadcast(const Tensor &tensor, std::initializer_list<int64_t> shape) {
    Tensor result(tensor.data, tensor.type, shape, tensor.memory);
    for (int d = 0; d < result.rank; d++) {
        const int own = d - (result.rank - tensor.rank);
        result.strides[d] = own < 0 || tensor.shape[own] == 1 ? 0 : tensor.strides[own];
    }
    return result;
}

ColumnVector::ColumnVector(const char *name, const sylvite_tensor *given, const Tensor &x)
    : like_rows(as_bits(absent(x.type, x.memory, {from_end(x, 1)}))),
      f32(absent(SYLVITE_F32, x.memory, {from_end(x, 1)})), is_given(given != nullptr) {
    // The CPU reads absent inputs too, and takes its quick path only if all are dense.
    if (x.memory == SYLVITE_HOST) zeros_.reset(std::calloc(from_end(x, 1), sizeof(float)));
    for (Tensor *input : {&like_rows, &f32})
        if (zeros_ != nullptr) *input = Tensor(zeros_.get(), input->type, {from_end(x, 1)}, x.memory);
    if (!is_given) return;
    const Tensor vector = checked_tensor(name, given);
    if (x.type == SYLVITE_F32) require_type(name, vector, {x.type}, ", as x's is");
    require_type(name, vector, {x.type, SYLVITE_F32});
    require_shape(name, vector, {from_end(x, 1)}, ", one for each column of x");
    is_f32 = vector.type != x.type;
    (is_f32 ? f32 : like_rows) = as_bits(vector);
}

Tensor rows_like(const char *name, const sylvite_tensor *given, const Tensor &x) {
    const Tensor tensor = checked_tensor(name, given);
    require_type(name, tensor, {x.type}, ", as x's is");
    require_shape(name, tensor, shape_of(x), ", as x's is");
    return as_bits(as_rows(name, tensor));
}

Residual::Residual(const sylvite_tensor *residual, const sylvite_tensor *residual_out, const Tensor &x)
    : in(as_bits(absent(x.type, x.memory, {0, 0}))), out(in), is_given(residual != nullptr) {
    require(is_given || residual_out == nullptr, "residual_out is given, but residual is NULL");
    if (is_given) in = rows_like("residual", residual, x);
    if (residual_out != nullptr) out = rows_like("residual_out", residual_out, x);
}

const char *width_name(sylvite_type type) {
    const size_t bytes = sylvite_type_bytes(type);
    return bytes == 1 ? "8" : bytes == 2 ? "16" : "32";
}

Tensor as_bits(Tensor tensor) {
    if (sylvite_type_bytes(tensor.type) == 2) tensor.type = SYLVITE_U16;
    return tensor;
}

} // namespace sylvite::runtime
