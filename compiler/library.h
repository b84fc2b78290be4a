// Compiles a generator into the files of a library.
#pragma once
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

/// One run of a generator.
struct Generated {
    Pipeline pipeline;
    std::vector<Parameter> inputs;
};

struct LibraryOptions {
    std::function<Generated(const Target &, const AutoschedulerParams &)> generate;
    AutoschedulerParams autoscheduler; // Ours, or one of Halide's that is already loaded.
    KernelBuild kernels;
    std::filesystem::path directory;
    std::string cpu_features = "sse41-avx-avx2-fma-f16c"; // On x86.
    std::string objcopy = "objcopy";
    bool is_for_saving = false; // Its callers then count on the outputs' shapes, so one that is unknown gets a note.
};

Target gpu_target();
Target cpu_target(const LibraryOptions &options);

/// Writes NAME.h, NAME_entry.cpp, NAME_on_device.o and NAME_on_host.o; and NAME.schedule.h for our autoscheduler.
void compile_library(LibraryOptions options);

} // namespace sylvite::backend
