// Bounds the work of inlining. Each level of a pyramid or a chain of stencils multiplies the reads of the one before.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// Computes inlined Funcs at root, until one value of any Func takes only a few dozen reads. It leaves those alone
/// that are read at coordinates with no bounds, since no memory could hold them.
void limit_inlining(const Algorithm &algorithm);

} // namespace sylvite::backend
