// Makes a contraction's two operands of its sums' factors.
#pragma once
#include "backend/routes/contraction/contraction.h"
#include "backend/routes/contraction/terms.h"

namespace sylvite::backend {

/// Takes each sum's factors that vary along k, in terms of the contraction's axes.
void add_operands(Algorithm &algorithm, Contraction &contraction, const std::vector<std::vector<Expr>> &factors,
                  Precision precision);

} // namespace sylvite::backend
