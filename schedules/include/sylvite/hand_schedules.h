// The schedules of the shipped kernels, for generators of your own. Each adds variants that serve every GPU family,
// and leaves out those that are illegal for the algorithm.
#pragma once
#include <sylvite/schedule.h>

namespace sylvite {

enum class Variants {
    Few, // One for each kind of shape: about half the build time and size.
    All  // Also those that fill the GPU better at sizes in between.
};

/// For two BF16 or two FP16 operands. If scalar inputs choose among costly epilogues, list a condition for each
/// common case: large shapes then get variants that hold that case alone.
void schedule_matmul(Schedule schedule, const Halide::Func &sum, Variants variants = Variants::All,
                     const std::vector<Halide::Expr> &cases = {});

/// For two FP8 operands. Sums are promoted to FP32, except while `fast_accumulation` is given and true.
void schedule_fp8_matmul(Schedule schedule, const Halide::Func &sum, Variants variants = Variants::All,
                         const Halide::Expr &fast_accumulation = {}, const std::vector<Halide::Expr> &cases = {});

/// For 16-bit activations along m, and FP8 weights along n.
void schedule_weight_only_matmul(Schedule schedule, const Halide::Func &sum);

/// For 16-bit activations along m, and weights along n that a formula decodes to 16 bits from about 4.
void schedule_decoded_matmul(Schedule schedule, const Halide::Func &sum);

/// For two BF16 or two FP16 operands, whose product is only folded along its rows, as a loss's logits are.
void schedule_folded_matmul(Schedule schedule, const Halide::Func &sum);

/// For a chain, such as attention. The first output holds the second product. A call takes the least of `sizes` that
/// holds both of its own; by default they are those that the formula fixes, or else 64, 128 and 256. Each of `cases`, a
/// condition on scalar inputs, gets variants for many rows that hold that case alone.
void schedule_chain(Schedule schedule, const std::vector<Halide::Func> &outputs, const std::vector<int> &sizes = {},
                    const std::vector<Halide::Expr> &cases = {});

enum class Rows {
    Contiguous, // Strided rows are right too, but slow.
    AnyStride
};

// In each of these, `cases` are conditions on scalar inputs that get the leanest variants, with the selects that they
// decide left out. With no cases, every call gets them.

/// For a chain of reductions along rows of any length, and the outputs that use them.
void schedule_rows(Schedule schedule, const std::vector<Halide::Func> &outputs,
                   const std::vector<Halide::Expr> &cases = {}, Rows rows = Rows::Contiguous);

/// For reductions that take one pass, and whose outputs have one value for each row.
void schedule_row_totals(Schedule schedule, const std::vector<Halide::Func> &outputs,
                         const std::vector<Halide::Expr> &cases = {}, Rows rows = Rows::Contiguous);

/// For outputs that need no reduction over a whole row: pointwise ones, and those that reduce blocks.
void schedule_blocks(Schedule schedule, const std::vector<Halide::Func> &outputs,
                     const std::vector<Halide::Expr> &cases = {});

} // namespace sylvite
