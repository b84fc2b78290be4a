// Loads that lie along a row but are no plain lines: where they start takes a division or a loaded index, or only a
// window of the row may be read. An aligned kernel still takes them by vectors, wherever it finds them aligned.
#pragma once
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

/// `index`, held from `first` to `last`, in an access whose value goes unused where that changes it.
Expr masked_index(const Expr &index, const Expr &first, const Expr &last);

struct GatheredLine {
    Expr origin;     // The access at column 0, which need not exist.
    Expr stride;     // In elements, and known to the host.
    Expr begin, end; // The columns that may be read.
};

std::optional<GatheredLine> as_gathered_line(const RowChain &chain, const Expr &e);

} // namespace sylvite::backend
