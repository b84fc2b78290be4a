// Chooses a chain's variant, and how it takes its tiles.
#pragma once
#include "planning/chain_plans.h"
#include "runtime/call.h"

namespace sylvite::runtime {

using planning::ChainPlan;

ChainPlan choose_chain_plan(Call &call, const abi::KernelTable &table, const abi::ChainRequest &request);

} // namespace sylvite::runtime
