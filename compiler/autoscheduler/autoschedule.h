// The TensorCores autoscheduler. See docs/autoscheduler.md.
#pragma once
#include "backend/cuda/kernel_set.h"
#include "compiler/autoscheduler/cover.h"

namespace sylvite::backend {

constexpr const char *tensor_cores_autoscheduler = "TensorCores";

struct AutoOptions {
    CoverOptions cover;
    std::string fallback = "Mullapudi2016";

    /// From the generator's `autoscheduler.name=value` parameters. Refuses any that it does not know.
    static AutoOptions parse(const std::map<std::string, std::string> &parameters);
};

/// Gives the pipeline a `sylvite::Schedule` for the architectures of `build`, and returns that as C++ statements.
std::string autoschedule(Pipeline &pipeline, const Target &target, const AutoOptions &options, const KernelBuild &build,
                         bool zero_based);

/// Stores the same Funcs, and names the same kernels, for the CPU variant.
void partition_for_cpu(Pipeline &pipeline);

} // namespace sylvite::backend
