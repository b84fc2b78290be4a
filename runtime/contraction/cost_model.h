// Estimates how long a plan takes. Only the order of the estimates matters.
#pragma once
#include "runtime/contraction/problem.h"

#include <sylvite/runtime.h>

namespace sylvite::runtime {

/// How many clusters of this many blocks can run at once.
long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm);

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device);

} // namespace sylvite::runtime
