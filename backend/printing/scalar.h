// One IR node as CUDA C++, for one lane. Every route prints its arithmetic through this.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Of one lane.
std::string type_name(Type type);

using OperandPrinter = std::function<std::string(const Expr &)>;

/// Prints constants, casts, operators, selects and pure calls; refuses anything else, by name.
std::string print_operation(const Expr &e, const OperandPrinter &operand);

/// The float value, and the device type that it is narrowed to, if `e` is such a conversion.
std::optional<std::pair<Expr, std::string>> as_narrowing(const Expr &e);

/// Roughly how many instructions `e` takes, not counting the subexpressions that are `free`.
/// The answer is an Expr, since it follows the selects on scalar inputs.
Expr instruction_estimate(const Expr &e, const std::function<bool(const Expr &)> &free);

} // namespace sylvite::backend
