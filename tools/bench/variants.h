// Times the variants that could run a workload.
#pragma once
#include "tools/bench/row_workload.h"

namespace sylvite::bench {

struct VariantTime {
    std::string variant; // As `options.variant` takes it; empty for the default choice.
    double microseconds = 0;
    bool is_right = true;
};

struct Effort {
    int rounds;
    /// How many are timed: half by their estimates alone, and then the best of each other kernel.
    size_t candidates;
};

/// The default comes first. Those far slower than it are left out, and so is a second name for its choice.
template <class AnyWorkload>
std::vector<VariantTime> time_variants(const AnyWorkload &workload, Effort effort);

} // namespace sylvite::bench
