// Splits a chain's mask into an interval of keys for each row, and what is left.
#pragma once
#include "backend/routes/chain/chain.h"

namespace sylvite::backend {

struct ChainMask {
    Expr begin, end;   // Of the row alone. They may lie outside the keys.
    Expr pointwise;    // Of the row and the key. The device surveys it.
    Expr is_pointwise; // Whether that can be false at this launch.
};

ChainMask solve_mask(Algorithm &algorithm, const Chain &chain);

/// Whether `e` can differ between rows along a dimension, at this launch. A broadcast input does not.
Expr varies_along(const Expr &e, size_t dimension);

} // namespace sylvite::backend
