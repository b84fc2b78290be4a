// For a library that Halide's own build makes: launches go in the context, and on the stream, of Halide's runtime.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// The last lowering pass. `library` names the pipeline in logs, errors and tuning tables.
void add_halide_runtime_pass(Pipeline &pipeline, const std::string &library);

} // namespace sylvite::backend
