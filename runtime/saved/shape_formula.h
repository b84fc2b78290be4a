// Works out an output's shape from its formula, which abi/pipeline.h describes.
#pragma once
#include "abi/pipeline.h"

#include <array>

namespace sylvite::runtime {

/// The inputs' ranks and the scalars' types must have been checked.
std::array<int64_t, SYLVITE_MAX_RANK> evaluate_shape(const abi::ArgumentInfo &output,
                                                     const sylvite_tensor *const *inputs);

} // namespace sylvite::runtime
