// Hands what fits neither form to one of Halide's own autoschedulers.
#pragma once
#include "backend/auto/partition.h"

namespace sylvite::backend {

/// What Sylvite needs of a stock autoscheduler, added to what was asked for.
AutoschedulerParams for_gpu(AutoschedulerParams parameters);

/// Schedules the leftovers, and the inlined Funcs that only they use. Returns the source that would do it again.
/// Without the estimates for that, it returns nothing, and they stay at root with a thread for each point.
std::optional<std::string> schedule_leftovers(Algorithm &algorithm, const Estimates &estimates, const Partition &parts,
                                              const Target &target, const std::string &autoscheduler);

} // namespace sylvite::backend
