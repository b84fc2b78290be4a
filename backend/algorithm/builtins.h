// Functions that reach the back end as arithmetic, and that the device does better by itself: the FP8 conversions
// and erf. They are recognised in front-end IR, before Halide simplifies them, and become calls.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// The result has no Lets.
Expr mark_builtins(const Expr &e);

/// The arithmetic that a marked call stands for. Other calls are returned as they are.
Expr expand_builtin(const Expr &e);

/// "e4m3" or "e5m2", if `e` is such a marked call.
std::optional<std::string> decoded_format(const Expr &e);
std::optional<std::string> encoded_format(const Expr &e);

constexpr const char *erf_builtin = "sylvite_erf";

} // namespace sylvite::backend
