// Recognises a Func that folds a term over an RDom with +, max or min.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

enum class Fold { sum, maximum, minimum };

/// `earlier` folded with `more`.
Expr folded(Fold fold, const Expr &earlier, const Expr &more);

struct Reduction {
    Function func;
    Fold fold = Fold::sum;
    Expr initial, term;                    // Expanded, at the coordinates of the call.
    std::vector<ReductionVariable> domain; // With expanded bounds.
    Expr condition = const_true();         // Of its where() clauses.
};

enum class Where { refused, allowed };

/// The RDom of an update, with expanded bounds.
std::vector<ReductionVariable> expanded_domain(Algorithm &algorithm, const Definition &update);

/// With expanded bounds. Refuses a Func unless it has one update, at its pure variables, over a whole RDom.
std::vector<ReductionVariable> domain_of_update(Algorithm &algorithm, const Function &f, Where where = Where::refused);

/// Takes a call to a Func with updates. Refuses any other form of update, saying which forms there are.
Reduction match_reduction(Algorithm &algorithm, const Expr &call, Where where = Where::refused);

/// How far the schedule unrolls `e`, if that calls an inline fold of one load over one RVar. Otherwise 0. A kernel
/// computes such a fold by a plain loop, where it is used.
int unrolling_of_fold(Algorithm &algorithm, const Expr &e);

} // namespace sylvite::backend
