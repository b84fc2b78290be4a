// Times the variants that could run a workload.
#pragma once
#include "tools/bench/workload.h"

namespace sylvite::bench {

struct VariantTime {
    std::string variant;     // As `options.variant` takes it; empty for the default choice.
    double microseconds = 0; // Infinite, if it failed to launch.
    bool is_right = true;
};

struct Effort {
    int rounds;
    /// How many are timed: half by their estimates alone, and then the best of each other kernel.
    size_t candidates;
    double replay_microseconds = 500;
    /// A variant is left out if a first call takes this many times as long as the default's.
    double slowest = 1.5;
};

struct Survey {
    std::vector<VariantTime> variants;
    std::optional<double> peer_microseconds;
};

/// Whether Sylvite refused a call's arguments.
bool is_refusal(const std::exception &failure);

/// The default comes first. Those far slower than it are left out, and so is a second name for its choice. A `peer`
/// takes its turn in the same rounds.
Survey survey_variants(const Workload &workload, Effort effort, const Work &peer);

inline std::vector<VariantTime> time_variants(const Workload &workload, Effort effort) {
    return survey_variants(workload, effort, nullptr).variants;
}

} // namespace sylvite::bench
