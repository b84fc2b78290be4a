// The row route: from a match and its directives to compiled kernels and the statement that launches them.
#pragma once
#include "backend/cuda/kernel_set.h"
#include "backend/host/offload.h"
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

Launch compile_rows(Algorithm &algorithm, RowChain chain, const std::vector<RowDirective> &directives,
                    KernelBuild &build);

} // namespace sylvite::backend
