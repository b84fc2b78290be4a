// Sorts the dimensions of a product into m, n and the batch, by which factors use them.
#pragma once
#include "backend/routes/contraction/sinks.h"

namespace sylvite::backend {

struct Sides {
    std::vector<DomainAxis> m, n, batch; // Innermost first.
    Expr group;                          // If rows choose b's matrix: the coordinate by which they do.
};

/// `factors` vary along the `reduced` variables.
Sides choose_sides(Algorithm &algorithm, const std::vector<DomainAxis> &domain, const std::vector<Expr> &factors,
                   const Names &reduced);

} // namespace sylvite::backend
