// Sorts the pointwise work after a sum by what it varies along, and prints it.
#pragma once
#include "backend/printing/arguments.h"
#include "backend/routes/contraction/match.h"

namespace sylvite::backend {

struct Epilogue {
    std::vector<Expr> m_broadcasts, n_broadcasts; // Values that load, and vary along one axis at most.
    std::vector<Expr> aux_operands;               // Loads that are linear in both m and n.
    Expr cost;                               // About how many instructions an output takes, given the scalar inputs.
    bool is_light = false, is_brief = false; // Whatever they are.
};

Epilogue analyse_epilogue(const Contraction &contraction);

/// The `Algorithm` struct: the formulas that the parts in device/tile/ are given.
std::string print_algorithm(const Algorithm &algorithm, const Contraction &contraction, const Epilogue &epilogue,
                            Arguments &arguments);

} // namespace sylvite::backend
