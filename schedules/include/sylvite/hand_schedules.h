// The schedules of the shipped kernels, for generators of your own. Each adds variants for every GPU family and
// every kind of shape, and leaves out those that are illegal for the algorithm.
#pragma once
#include <sylvite/schedule.h>

namespace sylvite {

/// For two BF16 or two FP16 operands.
void schedule_matmul(Schedule schedule, const Halide::Func &sum);

/// For two FP8 operands. Sums are promoted to FP32, except while `fast_accumulation` is given and true.
void schedule_fp8_matmul(Schedule schedule, const Halide::Func &sum, const Halide::Expr &fast_accumulation = {});

/// For 16-bit activations along m, and FP8 weights along n.
void schedule_weight_only_matmul(Schedule schedule, const Halide::Func &sum);

} // namespace sylvite
