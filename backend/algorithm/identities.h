// Tells whether two formulas are one, by working both out at random points.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Whether `a` and `b` are equal in real numbers. Formulas of +, -, *, / and exp that differ at all differ almost
/// everywhere. Any other subexpression, such as a load or a select, counts as an unknown of its own.
bool is_identity(const Expr &a, const Expr &b);

} // namespace sylvite::backend
