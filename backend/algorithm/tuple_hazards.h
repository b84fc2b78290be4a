// Halide 21 stores a Tuple's component early unless it sees that another reads it, and it does not look inside calls,
// such as abs, exp, or any operation on strict floats. The reader then gets the new value, where the old is meant.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Repeats each such read where Halide sees it, in a condition that never holds. Call it just before lowering, since
/// the updates then match no form.
void expose_tuple_hazards(const Pipeline &pipeline);

} // namespace sylvite::backend
