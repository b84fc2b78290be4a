#include "runtime/call.h"

#include "planning/families.h"
#include "runtime/log.h"

#include <cstdio>

namespace sylvite::runtime {

Call::Call(const sylvite_pipeline &pipeline, const sylvite_options &options, Context *context)
    : pipeline_(pipeline), options_(options), context_(context), scratch_(options, context) {}

void Call::load(const abi::KernelRecord &kernel) {
    if (!is_dry_run()) context_->function(kernel);
}

void Call::launch(const abi::KernelRecord &kernel, const LaunchShape &shape, const void *params,
                  const void *arguments) {
    constexpr std::array<long long, 3> largest_grid = {INT32_MAX, abi::largest_grid_yz, abi::largest_grid_yz};
    for (size_t d = 0; d < 3; d++) {
        if (shape.grid[d] <= 0) return;
        if (shape.grid[d] > largest_grid[d])
            fail(SYLVITE_UNSUPPORTED, kernel.symbol, " needs ", shape.grid[d], " blocks along its grid's dimension ", d,
                 ", but the limit is ", largest_grid[d]);
    }
    if (const int blocks = shape.cluster[0] * shape.cluster[1] * shape.cluster[2]; blocks > largest_cluster())
        fail(SYLVITE_UNSUPPORTED, "the variant ", kernel.name, " needs clusters of ", blocks,
             " blocks here, but this context's limit is ", largest_cluster());
    if (is_dry_run()) return;

    std::array<CUlaunchAttribute, 2> attributes{};
    CUlaunchConfig config{static_cast<unsigned>(shape.grid[0]),
                          static_cast<unsigned>(shape.grid[1]),
                          static_cast<unsigned>(shape.grid[2]),
                          static_cast<unsigned>(shape.block[0]),
                          static_cast<unsigned>(shape.block[1]),
                          static_cast<unsigned>(shape.block[2]),
                          static_cast<unsigned>(shape.shared_bytes),
                          stream(),
                          attributes.data(),
                          0};
    if (planning::family_of(kernel.architecture.sm).has_clusters) { // These wait for the previous kernel themselves.
        CUlaunchAttribute &overlap = attributes[config.numAttrs++];
        overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster != std::array{1, 1, 1}) {
        CUlaunchAttribute &cluster = attributes[config.numAttrs++];
        cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        cluster.value.clusterDim = {static_cast<unsigned>(shape.cluster[0]), static_cast<unsigned>(shape.cluster[1]),
                                    static_cast<unsigned>(shape.cluster[2])};
    }
    std::array pointers = {const_cast<void *>(params), const_cast<void *>(arguments)};
    SYLVITE_DRIVER(cuLaunchKernelEx, &config, context_->function(kernel), pointers.data(), nullptr);
}

void Call::fill_word(CUdeviceptr address, unsigned bits) {
    if (!is_dry_run()) SYLVITE_DRIVER(cuMemsetD32Async, address, bits, 1, stream());
}

bool Call::wants_report() const {
    return options_.choice != nullptr || is_logging();
}

void Call::report(const std::string &variant, const std::string &reason) {
    if (options_.dry_run == nullptr && is_logging())
        write_log(concat(pipeline_.name, ": ", variant, " for ", reason.substr(0, reason.find('\n'))));
    variants_ += (variants_.empty() ? "" : "+") + variant;
    reasons_ += (reasons_.empty() ? "" : "\n") + reason;
}

void Call::finish(int halide_result) {
    if (failure_) std::rethrow_exception(failure_);
    if (halide_result != 0) fail(SYLVITE_INTERNAL_ERROR, "Halide's host code failed with ", halide_result);
    if (sylvite_choice *choice = options_.choice) {
        choice->pipeline = &pipeline_;
        choice->scratch_bytes = scratch_.workspace_bytes();
        std::snprintf(choice->variant, sizeof(choice->variant), "%s", variants_.c_str());
        std::snprintf(choice->reason, sizeof(choice->reason), "%s", reasons_.c_str());
    }
}

} // namespace sylvite::runtime
