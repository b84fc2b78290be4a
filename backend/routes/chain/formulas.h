// Prints a chain's algorithm as the struct that its kernels take.
#pragma once
#include "backend/printing/arguments.h"
#include "backend/routes/chain/masks.h"

namespace sylvite::backend {

std::string print_chain_algorithm(Algorithm &algorithm, const Chain &chain, const ChainMask &mask,
                                  Arguments &arguments);

} // namespace sylvite::backend
