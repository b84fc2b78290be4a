// Has the driver encode a tensor map, for boxes whose rows are swizzled.
#pragma once
#include "abi/contraction_params.h"

#include <sylvite/runtime.h>

namespace sylvite::runtime {

void encode_map(const abi::MapFields &fields, const sylvite_device &device, abi::TensorMap &map);

} // namespace sylvite::runtime
