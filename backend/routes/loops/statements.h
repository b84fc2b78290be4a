// Prints a lowered GPU loop nest as the body of a kernel.
#pragma once
#include "backend/printing/arguments.h"

namespace sylvite::backend {

struct LoopNest {
    std::string body;
    std::array<Expr, 3> blocks{1, 1, 1}, threads{1, 1, 1}; // In host code, as is the size of shared memory.
    Expr shared_bytes = 0;
};

/// Refuses what it can't print, by name.
LoopNest print_loop_nest(const For *loop, Arguments &arguments);

} // namespace sylvite::backend
