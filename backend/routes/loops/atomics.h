// An atomic update is known by its load and its store having equal indices, but Halide may name either apart in a Let.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

/// Gives each atomic store's load of the old value the store's own index. Refuses a store that reads only other
/// elements.
Stmt expose_atomic_updates(const Stmt &loops);

} // namespace sylvite::backend
