// A library's C header, and the C++ file that describes the library to the runtime.
#pragma once
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

/// `arguments` are the inputs and then the outputs, under the names that callers know.
std::string entry_header(const std::string &name, const std::vector<Argument> &arguments);
std::string entry_source(const KernelBuild &build, const std::vector<Argument> &arguments, const Names &wide_buffers,
                         bool host_needs_avx2);

} // namespace sylvite::backend
