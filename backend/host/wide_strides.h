// Lets a pipeline's arguments have strides of more than 32 bits.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Wherever lowered code widens a stride of one of `buffers`, it takes the whole abi::WideStride. As the pipeline is
/// lowered, a buffer is removed from the set if one of its strides is used in 32 bits. Intermediates keep Halide's
/// strides, so their allocations check that those fit.
void add_wide_strides_pass(Pipeline &pipeline, Names &buffers);

} // namespace sylvite::backend
