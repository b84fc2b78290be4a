// Halide's CPU code loses NaN in a cast to BF16, in min and max, and in exp. This pass keeps it, as the GPU does.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

void add_keep_nans_pass(Pipeline &pipeline);

/// Keeps erf from making NaN of a large number. It can be recognised only before lowering.
void limit_erf_arguments(Function f);

} // namespace sylvite::backend
