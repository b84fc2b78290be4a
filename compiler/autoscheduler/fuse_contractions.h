// Finds a pipeline's matrix products, and gives each the longest epilogue that pays.
#pragma once
#include "compiler/autoscheduler/storage.h"

namespace sylvite::backend {

/// The Funcs that the kernels write, producers first. Products that tensor cores can't take get a reason, and those
/// that are stored though only their folds are wanted get a note.
std::vector<Function> fuse_contractions(Algorithm &algorithm, Reasons &reasons, std::vector<std::string> &notes);

} // namespace sylvite::backend
