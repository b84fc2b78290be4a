// Picks a few schedules of search_space()'s short list, which together serve a contraction's likely shapes.
#pragma once
#include "backend/routes/contraction/match.h"
#include "backend/routes/directives.h"
#include "compiler/autoscheduler/estimates.h"

namespace sylvite::backend {

struct CoverOptions {
    size_t most_variants = 10; // For each family.
    bool tf32 = false;
    bool fast_accumulation = false; // Where the algorithm allows it.
};

/// Whether a legal directive also compiles without spilling.
using CompilesFast = std::function<bool(const TensorCoreDirective &)>;

/// The most useful comes first. It ranks by the cost model that the runtime chooses with.
std::vector<TensorCoreDirective> cover_shapes(Algorithm &algorithm, const Contraction &contraction,
                                              const Estimates &estimates, abi::Architecture architecture, Sm family,
                                              const CoverOptions &options, const CompilesFast &compiles_fast);

} // namespace sylvite::backend
