// Compiles a registered generator into the files of a library.
#pragma once
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

struct LibraryOptions {
    std::string generator;
    std::map<std::string, std::string> parameters;
    AutoschedulerParams autoscheduler; // Ours, or one of Halide's that is already loaded.
    KernelBuild kernels;
    std::filesystem::path directory;
    std::string cpu_features = "sse41-avx-avx2-fma-f16c"; // On x86.
    std::string objcopy = "objcopy";
};

/// Writes NAME.h, NAME_entry.cpp, NAME_on_device.o and NAME_on_host.o; and NAME.schedule.h for our autoscheduler.
void compile_library(LibraryOptions options);

} // namespace sylvite::backend
