// What the runtime is told of a contraction: once, and at each launch.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"
#include "backend/routes/contraction/formulas.h"

namespace sylvite::backend {

/// A streamed kernel evaluates both operands' formulas, even if they are matrices.
Readers readers_of(Algorithm &algorithm, const Contraction &contraction, bool is_streamed);

abi::ContractionTraits traits_of(const Contraction &contraction, const Readers &readers);

abi::ContractionRequestOf<Expr> request_for(Algorithm &algorithm, const Contraction &contraction,
                                            const Readers &readers);

} // namespace sylvite::backend
