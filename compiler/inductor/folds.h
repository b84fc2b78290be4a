// Rewrites those of Inductor's reductions that a row kernel would refuse, or take slowly.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Counts and `any` become folds of int32. A softmax's two totals share a pass. A fold over several dimensions becomes
/// one over the first, which is stored, and one over the rest.
void reshape_folds(const Pipeline &pipeline);

} // namespace sylvite::backend
