// The contraction route: from a match and its directives to compiled kernels and the statement that launches them.
#pragma once
#include "backend/contraction/match.h"
#include "backend/cuda/kernel_set.h"
#include "backend/directives.h"
#include "backend/host/offload.h"

namespace sylvite::backend {

Launch compile_contraction(Algorithm &algorithm, const Contraction &contraction,
                           const std::vector<TensorCoreDirective> &directives, KernelBuild &build);

} // namespace sylvite::backend
