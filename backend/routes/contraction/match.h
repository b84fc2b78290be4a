// Finds the contraction in an algorithm, however it is spelled.
#pragma once
#include "backend/routes/contraction/contraction.h"
#include "backend/routes/contraction/terms.h"

namespace sylvite::backend {

struct MatchOptions {
    Precision precision = Precision::exact;
    /// Whether the kernel may also write a stored Func that comes next, and reads only what the kernel writes.
    std::function<bool(const Function &)> may_adopt;
};

/// The stored Func that names the axes of a kernel for `sum`.
Function contraction_output(Algorithm &algorithm, const Function &sum);

/// The kernel also writes every other stored Func that needs its sums.
Contraction match_contraction(Algorithm &algorithm, const Function &output, const MatchOptions &options = {});

} // namespace sylvite::backend
