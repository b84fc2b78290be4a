// What the shipped operations share: finding the pipeline for some types, and checking and reshaping arguments.
#pragma once
#include "runtime/pipeline.h"

#include <cstdlib>
#include <memory>

namespace sylvite::runtime {

/// One library's pipelines, ending in null. The build defines each such list from generators/pipelines.cmake.
using PipelineList = const sylvite_pipeline *(*const[])();

/// The pipeline whose name is `words`, joined by underscores.
const sylvite_pipeline &find_pipeline(const PipelineList list, std::initializer_list<std::string_view> words);

void require_type(const char *name, const Tensor &tensor, std::initializer_list<sylvite_type> allowed,
                  const char *why = "");
void require_rank(const char *name, const Tensor &tensor, int least, int most);
void require_shape(const char *name, const Tensor &tensor, std::span<const int64_t> shape, const char *why);

inline void require_shape(const char *name, const Tensor &tensor, std::initializer_list<int64_t> shape,
                          const char *why) {
    require_shape(name, tensor, std::span(shape), why);
}

inline int64_t from_end(const Tensor &tensor, int place) {
    return tensor.shape[tensor.rank - place];
}

/// All the leading dimensions as one, which gives a matrix.
Tensor as_rows(const char *name, const Tensor &tensor);

/// As many of those rows as it has.
Tensor some_rows(Tensor tensor, int64_t first, int64_t count);

/// Repeats `tensor` along its missing leading dimensions and those of size 1. Others must match already.
Tensor broadcast(const Tensor &tensor, std::initializer_list<int64_t> shape);

/// An optional vector with an element for each column of `x`. The pipelines have an input for each of its types.
class ColumnVector {
    std::unique_ptr<void, void (*)(void *)> zeros_{nullptr, std::free};

public:
    ColumnVector(const char *name, const sylvite_tensor *given, const Tensor &x);

    Tensor like_rows, f32;         // The first is as bits.
    bool is_given, is_f32 = false; // The second holds only if the rows are narrower.
};

inline void require_eps(float eps) {
    require(eps >= 0, "eps is ", eps, ", but must be 0 or more");
}

/// "8", "16" or "32": the word for a type in the name of a pipeline that takes it as bits.
const char *width_name(sylvite_type type);

/// Pipelines take a choice of two formats as plain bits, and a flag.
Tensor as_bits(Tensor tensor);

/// The rows of a tensor that must have the type and shape of `x`, as bits.
Tensor rows_like(const char *name, const sylvite_tensor *given, const Tensor &x);

/// What a norm adds to `x` first, and where it writes that sum. One that is not given is empty.
struct Residual {
    Tensor in, out;
    bool is_given;

    Residual(const sylvite_tensor *residual, const sylvite_tensor *residual_out, const Tensor &x);
};

} // namespace sylvite::runtime
