// The tensor-core schedules that the autoscheduler ranks. Some are illegal for any one algorithm.
#pragma once
#include "backend/routes/contraction/match.h"
#include "backend/routes/directives.h"

namespace sylvite::backend {

std::vector<TensorCoreDirective> search_space(const Contraction &contraction, Sm family);

} // namespace sylvite::backend
