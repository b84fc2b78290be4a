// The CPU's schedules for pointwise stages and for folds along one dimension.
#pragma once
#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

constexpr int cpu_lanes = 8;
constexpr TailStrategy guarded = TailStrategy::GuardWithIf;

/// A Func with the same pure definition and update as `f`, and no schedule.
Func copy_of(const Function &f, const std::string &suffix);

/// Vectors lie along the first of `vars`. Threads take the outer ones, or pieces of the only one.
void schedule_pointwise(Stage stage, const std::vector<Var> &vars, int lanes = cpu_lanes);

/// Gives `stage` a case of several vectors at once, which hide each other's latency, for rows of this `length` that
/// would leave them little tail. It is taken only where `condition` holds.
void interleave_long_rows(Stage stage, const std::vector<Var> &vars, const Expr &length, const Expr &condition);

/// Whether each input that the expanded `term` reads at `variable` is contiguous along it.
Expr is_contiguous_along(const Expr &term, const std::string &variable);

/// Folds pieces of the row in vector lanes, and then the lanes. That is more accurate than one running total too. With
/// `adds_in_double`, a sum's pieces meet in a double.
void vectorise_along_fold(Function function, bool adds_in_double);

/// Whether rows are contiguous, and long enough to be folded that way. `term` is expanded.
Expr folds_along(const Expr &term, const ReductionVariable &domain);

/// Other rows are folded with vectors across their neighbours.
void schedule_fold(Function function, const Expr &term);

} // namespace sylvite::backend
