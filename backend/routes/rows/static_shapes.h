// Row kernels whose sizes are known when they are built. On short rows, most of a thread's instructions would otherwise
// test and divide sizes.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"
#include "backend/printing/arguments.h"
#include "backend/printing/code.h"
#include "backend/routes/rows/match.h"

namespace sylvite::backend {

/// If the request's sizes are constants, holds `kernel` to the threads and blocks that the runtime would give a row.
void fix_plan(abi::KernelRecord &kernel, const abi::RowTraits &traits, const abi::RowRequestOf<Expr> &request,
              const Arguments &arguments);

/// Prints a function that calls `body` with all that is constant about a launch, and returns its name. Returns `body`
/// if nothing is.
std::string print_static_launch(Code &code, const RowChain &chain, const abi::RowTraits &traits,
                                const abi::RowLayout &layout, const Arguments &arguments, const std::string &body);

} // namespace sylvite::backend
