// Finds the chains of an unscheduled pipeline, and stores what they read and write.
#pragma once
#include "compiler/autoscheduler/estimates.h"

namespace sylvite::backend {

struct Chains {
    std::vector<std::vector<Function>> kernels; // The Funcs that each writes.
    Names computed;                             // Those, and the reductions within them.
    std::vector<std::string> misses;            // Why what looks like attention is no chain.
};

Chains fuse_chains(Algorithm &algorithm, const Estimates &estimates);

} // namespace sylvite::backend
