// Picks a row kernel's plan. The choice is a pure function of the kernels, the problem, the device and any tuning
// table.
#pragma once
#include "planning/row_plans.h"
#include "runtime/call.h"

namespace sylvite::runtime {

using planning::RowPlan;
using planning::RowProblem;

/// Honours the call's forced variant, and reports the choice to it.
RowPlan choose_row_plan(Call &call, const abi::KernelTable &table, const RowProblem &problem);

} // namespace sylvite::runtime
