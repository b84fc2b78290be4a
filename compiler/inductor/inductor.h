// The autoscheduler that PyTorch's compiler is pointed at. See docs/inductor.md.
#pragma once
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

/// Schedules one of Inductor's kernels, and has its launches go to Sylvite's runtime, on the stream that is its user
/// context. Returns a comment for each kernel that it became.
std::string compile_for_inductor(Pipeline &pipeline, KernelBuild &build);

} // namespace sylvite::backend
