// Finds the chains of an unscheduled pipeline, and stores what they read and write.
#pragma once
#include "compiler/autoscheduler/estimates.h"

namespace sylvite::backend {

struct Chains {
    std::vector<std::vector<Function>> kernels; // The Funcs that each writes.
    Names computed;                             // Those, and the reductions within them.
};

/// `notes` gets why anything that looks like attention is no chain.
Chains fuse_chains(Algorithm &algorithm, const Estimates &estimates, std::vector<std::string> &notes);

} // namespace sylvite::backend
