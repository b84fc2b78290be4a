// A division takes a GPU thread over a hundred cycles. Where the host knows the divisor, a multiplication will do.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// `e`, with each 32-bit `/` and `%` by a launch constant replaced. Only launch constants are still divided.
Expr with_divisions_multiplied(Algorithm &algorithm, const Expr &e);

} // namespace sylvite::backend
