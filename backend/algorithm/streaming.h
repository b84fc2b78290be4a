// Rewrites a fold whose term uses the results of earlier folds along the same axis, so that all take one pass.
#pragma once
#include "backend/algorithm/reductions.h"

namespace sylvite::backend {

/// The variables of a streamed term, all FP32.
namespace streamed {
/// exp(exponent - peak), for one element.
inline const Expr exponential = variable("streamed.exponential", Float(32));
/// The largest exponent. While it grows, partial totals are corrected by exp(old - new), as are those that merge.
inline const Expr peak = variable("streamed.peak", Float(32));
/// The fold of `term`, from the fold's identity.
inline const Expr total = variable("streamed.total", Float(32));
} // namespace streamed

struct StreamedFold {
    /// Where any of these is false, an element adds nothing. They read no reduction, and the rest assumes them.
    std::vector<Expr> mask;
    /// Neither uses an earlier result. Without an exponent, the term has no `exponential`, and needs no correction.
    Expr term, exponent;
    /// What the fold would have given from its identity, from `total`, `peak` and the earlier results.
    Expr result;

    /// Moves the conditions that are not in `shared` from the mask into the term.
    void keep_only(const ExprSet &shared, Fold fold);
};

/// `term` is expanded, FP32, and varies along the variable `axis`. Refuses one that does not factor, saying why.
StreamedFold stream_fold(const Algorithm &algorithm, const Expr &term, Fold fold, const std::string &axis,
                         const std::function<bool(const Expr &)> &is_earlier_result);

Expr identity_of(Fold fold);

/// The conditions that `e` is the conjunction of.
std::vector<Expr> conjuncts_of(const Expr &e);
Expr all_of(const std::vector<Expr> &conditions);

} // namespace sylvite::backend
