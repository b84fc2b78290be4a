// Frees a library's host code from Halide's runtime, whose handlers are process-wide and belong to the application.
#pragma once
#include "backend/algorithm/ir.h"

#include <filesystem>

namespace sylvite::backend {

/// The last lowering pass. Failed checks call Sylvite's runtime, with a message in the caller's terms, and so does
/// the allocation of device intermediates. `ranks` has each argument's dimensions.
void add_standalone_pass(Pipeline &pipeline, const std::map<std::string, int> &ranks);

/// Renames the calls that Halide adds after lowering: memory, threads and strings.
void rename_runtime_symbols(const std::string &objcopy, const std::filesystem::path &object);

} // namespace sylvite::backend
