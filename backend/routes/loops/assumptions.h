// Passes that make a lowered loop nest quicker by assuming what the host can test before each launch.
#pragma once
#include "backend/algorithm/ir.h"

namespace sylvite::backend {

struct Specialised {
    Stmt loops;
    Expr condition; // In host code. Where it is false, `loops` must not run.
};

/// Works out each access's index in 32 bits, as Halide does without large buffers.
Specialised narrow_indices(const Stmt &loops);

/// Sets the `alignment` of each load and store: to its `vector_alignment()` if it can be one instruction, else to 1.
/// Without `may_assume`, that is only where it is known already.
Specialised align_vectors(const Stmt &loops, bool may_assume);

/// In elements: what an instruction that moves such a vector needs.
int vector_alignment(Type type);

} // namespace sylvite::backend
