// Sends each part of a pipeline down its route, and puts the launches into the pipeline's host code.
#pragma once
#include "backend/cuda/kernel_set.h"

namespace sylvite::backend {

const Directives &take_directives(Pipeline &pipeline);

struct Routing {
    bool has_loop_nests, has_gpu_lanes;
};

/// `build` must outlive the pipeline's lowering.
Routing apply_routes(Pipeline &pipeline, const Directives &directives, KernelBuild &build, bool zero_based);

} // namespace sylvite::backend
