// Inductor hands a kernel its stream as the user context, where Sylvite's launches expect a call of the runtime's.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// The last lowering pass. Unless the pipeline `is_elementwise`, an input that an output overwrites is copied first.
void add_inductor_entry_pass(Pipeline &pipeline, const std::string &name, bool is_elementwise);

} // namespace sylvite::backend
