// The CPU's schedule for a matrix product.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// Gives false, and changes nothing, if `function` is not a float sum over one dimension of a product of two sides.
bool schedule_cpu_product(Algorithm &algorithm, Function function);

} // namespace sylvite::backend
