// Hands what fits neither form to one of Halide's own autoschedulers.
#pragma once
#include "compiler/autoscheduler/partition.h"

namespace sylvite::backend {

/// Loads one of Halide's own autoschedulers, such as "Li2018".
void load_stock_plugin(std::string name);

/// What Sylvite needs of a stock autoscheduler, added to what was asked for.
AutoschedulerParams for_gpu(AutoschedulerParams parameters);

/// Schedules the leftovers, and the inlined Funcs that only they use. Returns them, and any that it added.
/// Without the estimates for that, it returns none, and they stay at root with a thread for each point.
std::vector<Function> schedule_leftovers(Algorithm &algorithm, const Estimates &estimates, const Partition &parts,
                                         const Target &target, const std::string &autoscheduler);

} // namespace sylvite::backend
