// Prints a run's values as words. Where 16-bit instructions give the same results as the formula's, they take two
// values at once.
#pragma once
#include "backend/routes/contraction/runs.h"

namespace sylvite::backend {

/// Prints the statements that leave each of the run's values in `to`, from the loaded words in `from`. A word's
/// two 16-bit values lie `pair_distance` apart: 1 or 4.
void print_decoded_words(const RunValues &run, int pair_distance, PointwisePrinter &printer, Code &code);

} // namespace sylvite::backend
