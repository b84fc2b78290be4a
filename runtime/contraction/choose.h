// Picks a contraction's plan. The choice is a pure function of the kernels, the problem, the device and any tuning
// table.
#pragma once
#include "planning/plan.h"
#include "runtime/call.h"

namespace sylvite::runtime {

/// Honours the call's forced variant, and reports the choice to it.
planning::Plan choose_plan(Call &call, const abi::KernelTable &table, const planning::Problem &problem);

} // namespace sylvite::runtime
