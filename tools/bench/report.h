// Prints a benchmark's results as they come, so that a run which is cut short leaves what it measured.
#pragma once
#include "tools/bench/summary.h"

#include <sylvite/runtime.hpp>

#include <ostream>

namespace sylvite::bench {

/// What all of a run's results share.
struct Conditions {
    Device device;
    std::string layout, out;      // As the options take them. `out` is empty for the mode's own type.
    std::optional<unsigned> seed; // If shapes were drawn.
};

class Report {
public:
    virtual ~Report() = default;
    virtual void add(const Result &result) = 0;
    virtual void finish(const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions) = 0;
};

} // namespace sylvite::bench
