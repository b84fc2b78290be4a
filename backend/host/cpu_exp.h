// The CPU's exp. Halide's own is longer, and its range reduction overflows for huge arguments.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// For lowered code: `x` is a float variable, or a vector of them. Subnormal results are 0, and NaN is not kept.
Expr cpu_exp(const Expr &x);

} // namespace sylvite::backend
