// Loop nests for those of Inductor's Funcs that no row kernel takes.
#pragma once
#include "compiler/autoscheduler/estimates.h"

namespace sylvite::backend {

/// Gives threads to the points of a scatter, and to parts of a long fold of few rows. The loops' route gives the rest a
/// thread for each point.
void schedule_leftover(const Function &f, const Estimates &estimates);

} // namespace sylvite::backend
