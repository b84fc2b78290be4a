// Makes row kernels of what the contractions leave.
#pragma once
#include "compiler/autoscheduler/estimates.h"
#include "compiler/autoscheduler/storage.h"

namespace sylvite::backend {

/// The Funcs that each kernel writes, producers first. Stored Funcs that no row kernel can take get a reason.
std::vector<std::vector<Function>> fuse_rows(Algorithm &algorithm, const Estimates &estimates,
                                             const std::vector<Function> &contractions, const Names &in_chains,
                                             Reasons &reasons);

} // namespace sylvite::backend
