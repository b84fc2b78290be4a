// Recognises a coordinate that names a nearby column, as a rotary embedding's does.
#pragma once
#include "backend/routes/contraction/contraction.h"

namespace sylvite::backend {

struct NearbyColumn {
    Neighbour neighbour;
    Expr holds; // On the host: the columns are whole runs, and no clamp cuts them.
};

/// Nothing unless `coordinate` is a function of `name` alone that is not linear, and stays within short, aligned runs.
std::optional<NearbyColumn> as_nearby_column(const Expr &coordinate, const std::string &name, const Expr &min,
                                             const Expr &extent);

/// Whether the thread that holds a column of a fragment always holds its neighbour too.
bool lies_in_same_lane(const Neighbour &neighbour);

/// Whether the neighbours of each aligned 8 columns lie in another such run, and always in the same order.
bool keeps_runs(const Neighbour &neighbour);

} // namespace sylvite::backend
