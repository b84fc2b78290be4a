// Splits the term of a sum into its two operands and its scales.
#pragma once
#include "backend/routes/contraction/match.h"

namespace sylvite::backend {

/// A load that tensor cores can take as it is.
struct OperandFactor {
    Expr load;
    std::vector<std::string> formats;
    Expr format_index = 0;
};

struct Factors {
    std::vector<OperandFactor> operands; // Exactly two.
    std::vector<Expr> block_scales;      // Of axis::k_block.
    std::vector<Expr> constant_scales;   // The same for every k.
};

/// `term` is in terms of axis::k and the other `variables`.
Factors split_factors(Algorithm &algorithm, const Expr &term, const Names &variables);

/// The longest aligned run of `name` over which `scale` is sure to be constant; 0 if it never changes.
int constant_span(const Expr &scale, const std::string &name);

} // namespace sylvite::backend
