// What a benchmark's command line asks to have timed.
#pragma once
#include "tools/common/modes.h"

namespace sylvite::bench {

struct Selection {
    std::vector<tools::Run> runs;
    std::optional<unsigned> seed; // Of --draw.
};

/// Bad arguments are refused here, before anything is timed.
Selection select_runs(const tools::CommandLine &line);

} // namespace sylvite::bench
