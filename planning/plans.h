// The ways in which a variant can run a problem. The autoscheduler ranks schedules by these too.
#pragma once
#include "planning/cost_model.h"

#include <vector>

namespace sylvite::planning {

bool has_legal_split(const Plan &plan);
bool has_legal_width(const Plan &plan, const Problem &problem);
bool has_legal_cluster(const Plan &plan);

/// Those that could be the quickest, with their estimates. There is always one.
std::vector<Plan> plans_for(const abi::KernelRecord &kernel, const abi::ContractionTraits &traits,
                            const Problem &problem, const sylvite_device &device);

Plan quickest(const std::vector<Plan> &plans);

} // namespace sylvite::planning
