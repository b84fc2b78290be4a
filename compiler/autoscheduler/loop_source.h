// Prints the loop schedules that Funcs have been given, since not all of Halide's autoschedulers print valid C++.
#pragma once
#include "backend/algorithm/algorithm.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

/// Statements that give `funcs` the same levels, storage and loops again.
std::string loop_schedules_source(const std::vector<Function> &funcs, const FuncNamer &name_of);

} // namespace sylvite::backend
