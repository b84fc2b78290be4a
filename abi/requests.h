// What Halide's host code asks the runtime to launch. The back end fills these with Exprs, one 64-bit word each.
#pragma once
#include "abi/contraction_params.h"

namespace sylvite::abi {

template <class Word>
struct ContractionRequestOf {
    Word m, n, k;
    Word batch[max_batch_dims];
    MatrixOf<Word> a, b[max_sums], out;
    Word a_format, b_format;
    Word conditions; // Which of the schedule's `when` conditions hold. Bit 0 is always set.
    Word epilogue_cost; // About how many instructions an output takes.
    Word maximum, maximum_initial_bits;
};
using ContractionRequest = ContractionRequestOf<long long>;

} // namespace sylvite::abi
