// Finds the chain that some outputs share.
#pragma once
#include "backend/routes/chain/chain.h"

namespace sylvite::backend {

/// The outputs must be stored. The first has the second product's columns.
Chain match_chain(Algorithm &algorithm, const std::vector<Function> &outputs);

} // namespace sylvite::backend
