// What an expression does along a short, aligned run of one axis: which of its loads are vectors, and when.
#pragma once
#include "backend/routes/contraction/axes.h"

namespace sylvite::backend {

/// In a run's Exprs, its axis is this times the run's length, plus a constant.
inline const std::string run_index = "contraction.run";

/// An Expr, and the condition on the host under which it equals another.
struct Assumed {
    Expr value, holds;
};

/// `e` without the clamps and the tests that do nothing while `axes`' first lies within its extent.
Assumed assume_inside(Algorithm &algorithm, const Expr &e, const AxisList &axes);

/// `e` at one place in a run of the variable `name`.
Expr at_lane(Algorithm &algorithm, const Expr &e, const std::string &name, int length, int lane);

/// On the host: whether `first`, which is `at_lane` 0, always starts `bytes` that are contiguous and so aligned.
Expr starts_vector(const Expr &first, int bytes);

/// On the host: whether each run of `length` along `axes` is an aligned vector of `access`, which may have one element
/// for several `repeats`.
Expr lies_in_vectors(Algorithm &algorithm, const Expr &access, const AxisList &axes, int length, int repeats = 1);

/// As a double, which Halide does not narrow to the 32 bits of its own strides.
Expr stride_in_bytes(const Call *access, int dimension);

/// Neighbouring elements of one buffer.
struct RunLoad {
    Expr first;
    int bytes, vector_bytes;
    int word;    // Where they are held.
    Expr needed; // On the host: no select on scalar inputs leaves it out.
};

/// Where a loaded element is held.
struct HeldBits {
    int word, offset;
};

/// Some values over a run of k.
struct RunValues {
    int length = 0, words = 0;
    int whole_words = 0; // The first words. The others each hold one shorter element.
    std::vector<RunLoad> loads;
    std::vector<std::vector<Expr>> lanes; // Of each value. Variables stand for what `loads` fetch.
    ExprMap<HeldBits> held;               // Those variables.
    Expr holds;                           // On the host.
    Expr sharing_shift; // On the host: each 2 to this power of aligned runs have the same short elements.
};

RunValues analyse_runs(Algorithm &algorithm, const std::vector<Expr> &values, const AxisList &k, int length);

/// On the host: whether `e` needs `part`, given its selects on scalar inputs.
Expr is_needed_by(const Expr &e, const Expr &part);

} // namespace sylvite::backend
