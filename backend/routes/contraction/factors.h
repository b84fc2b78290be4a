// Splits the term of a sum into factors, and tells a product of matrices from other sums.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

struct Factors {
    std::vector<Expr> varying, constant; // Along the RDom.
};

Factors split_factors(const Expr &term, const Names &reduced);

/// There must be at least one.
Expr product_of(const std::vector<Expr> &factors);

/// `factor` as a function of axis::k_block, if it varies along k only by whole blocks.
std::optional<Expr> as_block_scale(Algorithm &algorithm, const Expr &factor, const AxisList &k);

/// The longest aligned run of rows over which `scale` is sure to be constant; 0 if it never changes.
int constant_span(const Expr &scale, const AxisList &rows);

/// The first part of a coordinate in `e` that is a function of `chosen` but of no `others`, and is not linear.
Expr find_index(const Expr &e, const Names &chosen, const Names &others);

/// Whether `f` sums two things that vary along its RDom, and that each serve many of its values.
bool is_like_a_product(Algorithm &algorithm, const Function &f);

} // namespace sylvite::backend
