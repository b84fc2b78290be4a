// The CUDA source of one variant.
#pragma once
#include "backend/contraction/tiling.h"

namespace sylvite::backend {

/// `algorithm` holds the `Arguments` and `Algorithm` structs.
std::string contraction_source(const Contraction &contraction, const Tiling &tiling, const std::string &algorithm,
                               const std::string &symbol);

std::string repack_source(const std::string &symbol);

} // namespace sylvite::backend
