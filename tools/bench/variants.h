// Times every variant of a workload.
#pragma once
#include "tools/bench/row_workload.h"

namespace sylvite::bench {

struct VariantTime {
    std::string variant; // With its split of k.
    double microseconds;
    bool is_right;
};

/// Quickest first. It covers the device's own architecture, and leaves out what is far slower than the default.
std::vector<VariantTime> time_variants(const Workload &workload, int rounds);
std::vector<VariantTime> time_variants(const RowWorkload &workload, int rounds);

} // namespace sylvite::bench
