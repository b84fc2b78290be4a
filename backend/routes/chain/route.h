// Compiles a chain's variants and helpers, and makes its launch.
#pragma once
#include "backend/cuda/kernel_set.h"
#include "backend/host/offload.h"
#include "backend/routes/chain/match.h"

namespace sylvite::backend {

Launch compile_chain(Algorithm &algorithm, const Chain &chain, const std::vector<ChainDirective> &directives,
                     KernelBuild &build);

} // namespace sylvite::backend
