// Halide's IR under short names, and small questions about it.
#pragma once
#include "backend/support/error.h"

#include <Halide.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace sylvite::backend {

using namespace Halide;           // NOLINT(google-build-using-namespace)
using namespace Halide::Internal; // NOLINT(google-build-using-namespace)

template <class Value>
using ExprMap = std::map<Expr, Value, IRGraphDeepCompare>;
using ExprSet = std::set<Expr, IRGraphDeepCompare>;
using Names = std::set<std::string>;
using Bindings = std::map<std::string, Expr>;

std::vector<Expr> children(const Expr &e);

/// The outermost distinct subexpressions that satisfy `wanted`, in the order met.
std::vector<Expr> find_outermost(const Expr &e, const std::function<bool(const Expr &)> &wanted);
bool contains(const Expr &e, const std::function<bool(const Expr &)> &wanted);
bool uses(const Expr &e, const Names &variables);

/// A read of an input buffer or of a Func.
const Call *as_access(const Expr &e);
bool has_access(const Expr &e);

/// Whether `e` uses only scalar inputs and the sizes of inputs and outputs.
bool is_known_to_host(const Expr &e);

/// The same operation without strictness, if `e` is a strict_float one.
Expr relaxed(const Expr &e);

Expr variable(const std::string &name, Type type = Int(32));

/// A name for what Sylvite adds to a pipeline. Halide makes a Func's unique among Funcs, but not among inputs.
inline std::string own_name(const std::string &name) {
    return "sylvite_" + name;
}

/// A Var or RVar for a loop that Sylvite adds.
template <class AnyVar = Var>
AnyVar own_var(const std::string &name) {
    return AnyVar(own_name(name));
}

/// Several Exprs as one, so that a search takes them together.
inline Expr bundled(const std::vector<Expr> &exprs) {
    return Call::make(Int(32), Call::bundle, exprs, Call::PureIntrinsic);
}

inline std::vector<Func> as_funcs(const std::vector<Function> &functions) {
    return {functions.begin(), functions.end()};
}

bool has_func(const std::vector<Function> &funcs, const std::string &name);

/// A name without the "$2" that Halide adds to make it unique.
std::string plain_name(const std::string &name);
/// Any name as a C identifier.
std::string identifier(const std::string &name);
/// An expression for a message: short, with plain names.
std::string quoted(const Expr &e);

} // namespace sylvite::backend
