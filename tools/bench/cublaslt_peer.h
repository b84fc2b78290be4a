// cuBLASLt on the same inputs: the bare product, in the same scale and accumulation mode.
#pragma once
#include "tools/bench/workload.h"

namespace sylvite::bench {

/// The matmul or scaled_mm within a fused product. None if it is one of those already.
std::optional<oracle::AnyCall> bare_product(const oracle::AnyCall &call);

/// One `Work` for each of its first eight heuristic choices with 32 MB of workspace. None if it refuses the case.
std::vector<Work> cublaslt_candidates(const Workload &workload);

} // namespace sylvite::bench
