// Sorts the pointwise work after a sum by what it varies along.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

/// A load that varies along both m and n.
struct AuxOperand {
    Expr load;
    std::optional<LinearAccess> matrix; // Otherwise its address is printed.
    Expr has_runs;                      // On the host, for one that is printed: each 8 columns are a vector.
    bool repeats = false;               // Each pair of columns has one element.
};

struct Epilogue {
    std::vector<Expr> m_broadcasts, n_broadcasts; // Values that load, and vary along one axis at most.
    std::vector<AuxOperand> aux_operands;
    Expr cost;                               // About how many instructions an output takes, given the scalar inputs.
    bool is_light = false, is_brief = false; // Whatever they are.
};

Epilogue analyse_epilogue(Algorithm &algorithm, const Contraction &contraction);

/// Whether an access with several axes along one side is likely no strided matrix.
bool is_scattered(const Contraction &contraction, const Expr &access);
/// Whether any side of the output has several axes.
bool has_nested_output(const Contraction &contraction);

} // namespace sylvite::backend
