// The names that device/rows/ has for a row kernel's folds.
#pragma once
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

/// Whether its total is several values.
bool is_tuple(const RowReduction &reduction);

std::string fold_name(const RowReduction &reduction);

/// The key of a selection before it was widened, if a vector along the row can compare such keys in pairs.
std::optional<Expr> packed_key(const RowReduction &reduction);

/// The class in which a thread folds its vectors, for a total of several values.
std::string running_name(const RowReduction &reduction, bool lies_across_rows);

/// The files that define all those for `chain`, without their folder or extension.
Names fold_headers(const RowChain &chain);

} // namespace sylvite::backend
