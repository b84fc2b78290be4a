// What an update does in each of the orders that a term's key and the best key so far can have.
#pragma once
#include "backend/algorithm/tuple_update.h"

namespace sylvite::backend {

/// `key` varies along the RDom and uses no state. `best` uses only state.
struct Contest {
    Expr key, best;
};

/// The pairs that `e` compares, or takes the min or the max of.
std::vector<Contest> contests_in(const TupleUpdate &update, const Expr &e);

/// What the key is, beside the best.
enum class Order { less, equal, greater, key_is_nan, best_is_nan, both_are_nan };

/// `e` without the comparisons, selects, minima and maxima that the order decides. If both are known to be `finite`,
/// that includes comparisons with an infinity.
Expr decide(const Expr &e, const Contest &contest, Order order, bool finite = false);

/// Whether they are equal, but for strict_float.
bool is_same_value(const Expr &a, const Expr &b);

/// The result of `e`, if it is a comparison and its operands are `a` and `b`.
std::optional<bool> compare(const Expr &e, double a, double b);

} // namespace sylvite::backend
