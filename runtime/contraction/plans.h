// The ways in which a variant can run a problem. The autoscheduler ranks schedules by these too.
#pragma once
#include "runtime/contraction/cost_model.h"

#include <vector>

namespace sylvite::runtime {

bool has_legal_split(const Plan &plan);
bool has_legal_width(const Plan &plan, const Problem &problem);

/// Those that could be the quickest, with their estimates. There is always one.
std::vector<Plan> plans_for(const abi::KernelRecord &kernel, const abi::ContractionTraits &traits,
                            const Problem &problem, const sylvite_device &device);

Plan quickest(const std::vector<Plan> &plans);

} // namespace sylvite::runtime
