// Describes a contraction's matrices to TMA, in the boxes that device/contraction/producers.cuh expects.
#pragma once
#include "runtime/contraction/problem.h"

namespace sylvite::runtime {

/// Also sets the bytes that fill a stage.
abi::MapSetOf<abi::MapFields> describe_maps(abi::ContractionParams &params, const abi::ContractionTraits &traits,
                                            const Plan &plan);

/// Builds them on the host, into the kernel's parameters.
void encode_maps(const abi::MapSetOf<abi::MapFields> &fields, abi::ContractionParams &params);

} // namespace sylvite::runtime
