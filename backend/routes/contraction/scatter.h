// Recognises a Func that only takes results at computed places, as a cache of keys does.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// Whether `f` is left undefined, but for one update over an RDom that does not read it.
bool is_scatter(const Function &f);

/// In terms of the RDom's variables.
struct Scatter {
    std::vector<ReductionVariable> domain;
    std::vector<Expr> place, values;
    Expr condition;
};

Scatter match_scatter(Algorithm &algorithm, const Function &f);

} // namespace sylvite::backend
