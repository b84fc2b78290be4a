// Functions that reach the back end as arithmetic, and that the device does better by itself: the FP8 and MXFP4
// conversions and erf. They are recognised in front-end IR, before Halide simplifies them, and become calls.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// The one variable in `pattern` stands for any `argument`. Unlike expr_match, this compares arguments as graphs.
bool matches_pattern(const Expr &pattern, const Expr &e, Expr &argument);

/// The result has no Lets.
Expr mark_builtins(const Expr &e);

/// The arithmetic that a marked call stands for. Other calls are returned as they are.
Expr expand_builtin(const Expr &e);

/// Does that throughout an Expr or a Stmt.
struct ExpandBuiltins : IRGraphMutator {
    using IRGraphMutator::visit;
    Expr visit(const Call *call) override { return expand_builtin(IRGraphMutator::visit(call)); }
};

/// "e4m3" or "e5m2", if `e` is such a marked call.
std::optional<std::string> decoded_format(const Expr &e);
std::optional<std::string> encoded_format(const Expr &e);

constexpr const char *erf_builtin = "sylvite_erf", *e2m1_builtin = "sylvite_e2m1", *e8m0_builtin = "sylvite_e8m0";
bool is_builtin(const Expr &e, const char *name);

} // namespace sylvite::backend
