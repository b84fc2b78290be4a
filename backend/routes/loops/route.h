// The loop-nest route: any stock GPU schedule, printed from Halide's lowered IR.
#pragma once
#include "backend/algorithm/algorithm.h"
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

/// Readies the stored Funcs that no kernel of ours writes: their builtins are marked, and stages that were left on
/// the host move to the GPU. Returns whether there are any.
bool prepare_loop_nests(const Algorithm &algorithm, const Names &written);

bool has_gpu_loops(const Algorithm &algorithm);
bool uses_gpu_lanes(const Algorithm &algorithm);

/// Takes the outermost GPU loop, and gives the statement that launches its kernel.
Stmt compile_loop_nest(const For *loop, KernelBuild &build);

} // namespace sylvite::backend
