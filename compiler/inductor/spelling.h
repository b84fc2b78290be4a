// Rewrites Inductor's way of saying things into the forms that the routes know. The values stay the same, but for exp.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// A select that keeps NaN becomes a max or a min, fast_exp becomes exp, a load under a mask becomes a select, and counts and `any` become folds of int32.
void respell(const Pipeline &pipeline);

/// A fold over several dimensions becomes one over the first, which is stored, and one over the rest.
void fold_dimensions_in_turn(const Pipeline &pipeline);

} // namespace sylvite::backend
