// Values that follow the column only through a quotient by a constant, such as a channel's gain in flat images. Where
// the steps are longer than a vector but fall inside some, each vector has two such values at most.
#pragma once
#include "backend/printing/pointwise.h"
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

/// Prints such parts of `values` at the two ends of the vector `v`, and has `printer` choose between those.
void print_stepped_values(Code &code, PointwisePrinter &printer, const RowChain &chain, int vector_size,
                          const Expr &values);

} // namespace sylvite::backend
