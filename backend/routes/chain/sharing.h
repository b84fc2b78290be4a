// Finds which rows of a chain read the same keys and values, and so can share a tile.
#pragma once
#include "backend/routes/chain/chain.h"

namespace sylvite::backend {

/// Gives each dimension its sharers, and puts those first whose rows have most in common. `firsts` are the dimensions'
/// first coordinates.
void arrange_rows(Algorithm &algorithm, Chain &chain, const std::vector<Expr> &firsts);

} // namespace sylvite::backend
