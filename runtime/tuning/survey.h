// Shows the tools what each launch of a call could have chosen.
#pragma once
#include "planning/cost_model.h"
#include "runtime/tuning/table.h"

#include <functional>
#include <vector>

namespace sylvite::runtime {

struct Alternative {
    std::string variant;                                     // As `options.variant` takes it.
    std::function<double(const planning::Costs &)> estimate; // Row kernels have none.
};

struct Decision {
    TuningKey key;
    std::string chosen;
    std::vector<Alternative> alternatives; // A contraction's come in the order of their estimates.
};

/// The decisions of the calls that `body` makes on this thread.
std::vector<Decision> survey(const std::function<void()> &body);

/// Where a launch records its decision, or null outside a survey.
std::vector<Decision> *running_survey();

} // namespace sylvite::runtime
