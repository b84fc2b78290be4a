// A library's C header, and the C++ file that describes the library to the runtime.
#pragma once
#include "backend/cuda/kernel_set.h"
#include "backend/host/signature.h"

namespace sylvite::backend {

struct EntryPoint {
    std::vector<Argument> arguments; // The inputs and then the outputs, under the names that callers know.
    Names wide_buffers;
    OutputShapes shapes;
    std::map<std::string, std::string> fp8_formats;
    bool host_needs_avx2 = false;
};

std::string entry_header(const std::string &name, const std::vector<Argument> &arguments);
std::string entry_source(const KernelBuild &build, const EntryPoint &entry);

} // namespace sylvite::backend
