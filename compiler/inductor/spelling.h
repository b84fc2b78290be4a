// Rewrites Inductor's way of saying things into the forms that the routes know. The values stay the same, but for exp.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// A select that keeps NaN becomes a max or a min, fast_exp becomes exp, and a load under a mask becomes a select.
void respell(const Pipeline &pipeline);

/// Replaces each call of `f` from another Func. `value` is in terms of its arguments.
void replace_calls(const Pipeline &pipeline, const Function &f, const Expr &value);

} // namespace sylvite::backend
