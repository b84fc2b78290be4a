// Prints a lowered GPU loop nest as the function that a kernel runs.
#pragma once
#include "backend/printing/arguments.h"

namespace sylvite::backend {

struct LoopNest {
    std::string source;                                    // Defines `run_loops(null, args)`.
    std::array<Expr, 3> blocks{1, 1, 1}, threads{1, 1, 1}; // In host code, as is the size of shared memory.
    Expr shared_bytes = 0;
};

/// Takes what `align_vectors()` gives. Refuses what it can't print, by name.
LoopNest print_loop_nest(const Stmt &loops, Arguments &arguments);

} // namespace sylvite::backend
