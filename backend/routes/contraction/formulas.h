// Prints the `Algorithm` struct: the formulas that the parts in device/tile/ are given.
#pragma once
#include "backend/routes/contraction/epilogue.h"
#include "backend/routes/contraction/readers.h"

namespace sylvite::backend {

/// Those of a and of b, where a kernel evaluates an operand's formula.
using Readers = std::array<std::optional<Reader>, 2>;

std::string print_algorithm(Algorithm &algorithm, const Contraction &contraction, const Epilogue &epilogue,
                            const Readers &readers, Arguments &arguments);

} // namespace sylvite::backend
