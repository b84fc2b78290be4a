// The tensor-core schedules that the autoscheduler ranks. Some are illegal for any one algorithm.
#pragma once
#include "backend/routes/contraction/formulas.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

/// Whether a streamed variant could save a pass over b.
bool may_stream(const Contraction &contraction);

std::vector<TensorCoreDirective> search_space(const Contraction &contraction, const Readers &readers, Sm family);

/// Whether a launch can narrow its tile's n coarsely, or not at all.
bool keeps_width(const Contraction &contraction);

} // namespace sylvite::backend
