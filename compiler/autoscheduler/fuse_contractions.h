// Finds a pipeline's matrix products, and gives each the longest epilogue that pays.
#pragma once
#include "compiler/autoscheduler/storage.h"

namespace sylvite::backend {

/// The Funcs that the kernels write, producers first. Products that tensor cores can't take get a reason.
std::vector<Function> fuse_contractions(Algorithm &algorithm, Reasons &reasons);

} // namespace sylvite::backend
