// The CUDA source of one variant.
#pragma once
#include "backend/printing/code.h"
#include "backend/routes/contraction/tiling.h"

namespace sylvite::backend {

/// `algorithm` holds the `Arguments` and `Algorithm` structs.
std::string contraction_source(const Contraction &contraction, const Tiling &tiling, const std::string &algorithm,
                               const std::string &symbol);

/// A kernel that is the same for every algorithm, from the header and the function of that name.
std::string helper_source(const std::string &name, const char *params, const abi::KernelRecord &record,
                          const std::string &algorithm);

/// Defines the instruction of one width.
void print_wgmma(Code &code, int width, Type sum_type);

} // namespace sylvite::backend
