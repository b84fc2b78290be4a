// The CPU's schedule for a chain. Each fold works out the scores again, so that they are never stored.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// Gives the Funcs that it has dealt with.
Names schedule_cpu_chain(Algorithm &algorithm, const std::vector<Function> &outputs);

} // namespace sylvite::backend
