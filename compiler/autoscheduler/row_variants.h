// The variants that a row kernel gets when no one has scheduled it.
#pragma once
#include "compiler/autoscheduler/estimates.h"

#include <sylvite/schedule.h>

namespace sylvite::backend {

/// The runtime ranks a row kernel's variants, so each form has one set of them.
void schedule_row_kernel(Algorithm &algorithm, const Estimates &estimates, const Schedule &schedule,
                         const std::vector<Function> &outputs);

} // namespace sylvite::backend
