// Sorts a sum's where() clauses by what they depend on.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

/// `condition` is in terms of the contraction's axes. Refuses one that would differ within a tile.
SummedPart summed_part(Algorithm &algorithm, const Contraction &contraction, const Expr &condition);

/// Halide lets a where() clause shrink the region that a buffer must cover, but a kernel may read what it then leaves
/// out. This makes the clause a select, so it must come after all matching.
void require_whole_domain(Function sum);

/// Of the row and the batch.
Expr has_any_terms(const Contraction &contraction);

} // namespace sylvite::backend
