// cuBLASLt on the same inputs: the bare product, in the same scale and accumulation mode.
#pragma once
#include "tools/bench/workload.h"

namespace sylvite::bench {

/// One `Work` for each of its first eight heuristic choices with 32 MB of workspace. None if it refuses the case.
std::vector<Work> cublaslt_candidates(const Workload &workload);

} // namespace sylvite::bench
