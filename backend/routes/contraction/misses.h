// Says why a product is not on the tensor cores.
#pragma once
#include "backend/algorithm/algorithm.h"
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

/// Prints one line for each product that is not among the `computed` reductions, or refuses it if the build says so.
void report_missed_products(Algorithm &algorithm, const Names &computed, const KernelBuild &build);

} // namespace sylvite::backend
