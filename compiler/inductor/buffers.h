// The buffers of one of Inductor's kernels.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// The inputs that its values read, by name.
std::map<std::string, Parameter> inputs_read(const Pipeline &pipeline);

/// The extents and strides that it declares as constants, which are all of them where its shapes are static.
Bindings constant_fields(const Pipeline &pipeline);

} // namespace sylvite::backend
