// A tensor has no coordinates of its own, so its first element lies where the generator says: see `first_index()`.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Makes the first index that `bound()` gives an output its buffer's too.
void declare_bounded_outputs(const Pipeline &pipeline);

/// The runtime describes each tensor as starting at 0. This pass puts the declared first index in place of that.
void add_first_indices_pass(Pipeline &pipeline, const std::vector<Parameter> &buffers);

} // namespace sylvite::backend
