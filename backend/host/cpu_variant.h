// Makes a pipeline's CPU variant: the same algorithm, vectorised and threaded, with the GPU's treatment of NaN.
#pragma once
#include "backend/routes/directives.h"

namespace sylvite::backend {

/// Funcs that the generator scheduled keep their schedule, with any GPU loops turned into CPU ones.
/// `unit_strides` is the case to optimise for.
void schedule_for_cpu(Pipeline &pipeline, const Directives &directives, const Expr &unit_strides);

} // namespace sylvite::backend
