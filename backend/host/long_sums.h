// Keeps the CPU's long sums accurate. One running float stops growing once it is 2^24 times its terms.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// If `f`'s one update adds a float term at its pure variables, moves that loop into a new Func that adds in double.
std::optional<Func> sum_in_double(Function f);

/// A new Func that starts as `initial`, and becomes `next(itself)` at each point of the only update of `f`.
Func with_domain_of(const Function &f, const std::string &suffix, const Expr &initial,
                    const std::function<Expr(const Expr &)> &next);

/// Makes the only update of `f` one with no RDom, and no schedule. Its pure definition must have none yet.
void replace_update(Function f, const Expr &value);

} // namespace sylvite::backend
