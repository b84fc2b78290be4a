// Prints a run's values as words. Where 16-bit instructions give the same results as the formula's, they take two
// values at once.
#pragma once
#include "backend/routes/contraction/runs.h"

namespace sylvite::backend {

/// Prints the statements that leave each of the run's values in `to`, from the loaded words in `from`.
void print_decoded_words(const RunValues &run, PointwisePrinter &printer, Code &code);

} // namespace sylvite::backend
