// The contraction route: from a match and its directives to compiled kernels and the statement that launches them.
#pragma once
#include "backend/cuda/kernel_set.h"
#include "backend/host/offload.h"
#include "backend/routes/contraction/request.h"
#include "backend/routes/contraction/tiling.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

/// What the runtime is told of a variant.
void describe_kernel(const Tiling &tiling, abi::KernelRecord &record);

Launch compile_contraction(Algorithm &algorithm, const Contraction &contraction,
                           const std::vector<TensorCoreDirective> &directives, KernelBuild &build);

} // namespace sylvite::backend
