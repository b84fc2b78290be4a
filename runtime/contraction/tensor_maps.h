// Describes a contraction's matrices to TMA, in the boxes that device/contraction/producers.cuh expects.
#pragma once
#include "runtime/contraction/problem.h"

namespace sylvite::runtime {

/// Sets the maps in `params`, and the bytes that fill a stage.
void encode_tensor_maps(abi::ContractionParams &params, const abi::ContractionTraits &traits, const Plan &plan);

} // namespace sylvite::runtime
