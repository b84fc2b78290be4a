// Splits an unscheduled pipeline into chains, contractions, row kernels and the rest, and decides what lies in memory.
#pragma once
#include "compiler/autoscheduler/fuse_chains.h"

namespace sylvite::backend {

struct Leftover {
    Function func;
    std::string reason;
};

struct Partition {
    Chains chains;
    std::vector<Function> contractions;             // The Func that each kernel writes.
    std::vector<std::vector<Function>> row_kernels; // The Funcs that each writes.
    std::vector<Leftover> leftovers;
    std::vector<std::string> notes; // For the build to print.
};

/// Each Func that it names is left computed at root.
Partition partition(Algorithm &algorithm, const Estimates &estimates);

} // namespace sylvite::backend
