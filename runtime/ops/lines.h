// Views of tensors of any rank as lines along one dimension, which is how the row pipelines take them.
#pragma once
#include "runtime/ops/operation.h"

namespace sylvite::runtime {

struct Named {
    const char *name;
    Tensor *tensor;
};

/// `dim` counted from the front.
int checked_dim(const char *name, const Tensor &tensor, int32_t dim);

/// Reshapes tensors that agree outside `dim` to [outer, inner, their size along `dim`], all in the same way.
void as_lines(std::initializer_list<Named> tensors, int dim);

/// Checks a tensor that has the shape of `x` without `dim`, or with it of size 1, and gives it the latter.
Tensor with_dim_kept(const char *name, const Tensor &tensor, const Tensor &x, int dim, const char *x_name);

/// The first two dimensions of lines that have one element each.
Tensor one_for_each_line(const Tensor &lines);

} // namespace sylvite::runtime
