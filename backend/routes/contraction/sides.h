// Sorts the dimensions of a product into m, n and the batch, by which factors use them.
#pragma once
#include "backend/routes/contraction/sinks.h"

namespace sylvite::backend {

struct Sides {
    std::vector<DomainAxis> m, n, batch; // Innermost first.
    Expr group;                          // If rows choose b's matrix: the coordinate by which they do.
};

/// `factors` vary along the `reduced` variables. The variables of `limits`, which bound those, go to the batch.
Sides choose_sides(Algorithm &algorithm, const std::vector<DomainAxis> &domain, const std::vector<Expr> &factors,
                   const Names &reduced, const Expr &limits);

} // namespace sylvite::backend
