// Puts kernel launches into Halide's host code.
//
// Each Func that one of our kernels writes gets a stand-in GPU schedule, so that Halide still infers bounds, checks
// arguments and allocates intermediates. A lowering pass then swaps the stand-ins for the launch.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

struct Launch {
    std::vector<Function> outputs;
    Stmt statement;
};

/// Calls a function of the runtime, with the user context first, and passes on its error.
Stmt call_runtime(const std::string &function, const std::vector<Expr> &arguments);

/// Fails the call with `rule` unless `condition` holds.
Stmt check_at_launch(const Expr &condition, const std::string &rule);

/// Compiles a GPU loop nest that is not a stand-in.
using LoopNestCompiler = std::function<Stmt(const For *)>;

void offload(Pipeline &pipeline, std::vector<Launch> launches, LoopNestCompiler compile_loop_nest);

} // namespace sylvite::backend
