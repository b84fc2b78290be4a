// Turns a sum along whole rows, whose term uses earlier folds of those rows, into folds that need only one pass.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

/// Adds those folds to `folds`, and returns what `fold` would have given, from their totals and the earlier ones'.
/// `columns` are the variables of n, with the innermost first.
Expr add_dependent_fold(Algorithm &algorithm, const ProductFold &fold, const std::vector<std::string> &columns,
                        std::vector<ProductFold> &folds);

} // namespace sylvite::backend
