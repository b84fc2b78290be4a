// Finds the interval of a variable in which a condition can hold.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

/// Holds every value that meets a condition. An undefined end is open.
struct Span {
    Expr begin, end;
    bool is_exact = true; // It holds no other.

    [[nodiscard]] Expr begin_or_first() const { return begin.defined() ? begin : 0; }
    [[nodiscard]] Expr end_or_last() const { return end.defined() ? end : INT32_MAX; }
};

Span intersection(const Span &a, const Span &b);

/// The variable `name` counts from 0.
Span solve_span(Algorithm &algorithm, const Expr &condition, const std::string &name);

} // namespace sylvite::backend
