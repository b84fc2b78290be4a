// Derives, from the update of a Tuple, folds whose terms may be taken in any order.
#pragma once
#include "backend/algorithm/reductions.h"

#include <variant>

namespace sylvite::backend {

/// Finds the best term, and its place. Its total has a `key` and a `column`.
struct Selection {
    enum class Nans { lose, first_wins, last_wins };
    bool greatest = true, takes_last_tie = false;
    Nans nans = Nans::lose;

    bool operator==(const Selection &) const = default;
};

/// Its total has the terms' `count` and `mean`, and the `squares` of their deviations from that.
struct Moments {
    bool operator==(const Moments &) const = default;
};

/// Its total has the greatest term, or `peak`, and the `sum` of each weight times exp(term - peak).
struct Exponentials {
    bool operator==(const Exponentials &) const = default;
};

using AnyFold = std::variant<Fold, Selection, Moments, Exponentials>;

struct FoldPart {
    AnyFold fold;
    Expr term;
    Expr mask = const_true();      // Where this is false, the term is left out. A plain Fold has none.
    Expr weight = 1.0F;            // Only Exponentials have one.
    Expr is_wanted = const_true(); // A condition on earlier totals. Unless it holds, nothing reads this one.
    Expr total = Expr();           // The variable that stands for the result.

    /// All that is worked out for each column.
    [[nodiscard]] std::array<Expr *, 3> inputs() { return {&term, &mask, &weight}; }
    /// How many 32-bit words its total takes.
    [[nodiscard]] int words() const;
    /// What can be read of a total that is more than one value.
    [[nodiscard]] std::vector<Expr> fields() const;
};

/// As the `column` of a Selection that had no term. Others count from the start of the domain.
constexpr int no_column = -1;

/// A call, whose name is the field's.
Expr field_of(const Expr &total, const std::string &name);

struct TupleFold {
    std::vector<ReductionVariable> domain;
    std::vector<FoldPart> parts; // Each comes after those that it uses.
    std::vector<Expr> values;    // Of the Tuple's components, from the parts' totals.
};

/// Takes a call to a Func with an update. Refuses a component that fits no form, saying which forms there are.
TupleFold match_tuple_fold(Algorithm &algorithm, const Expr &call);

} // namespace sylvite::backend
