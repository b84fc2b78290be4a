// Sylvite's scheduling directives. See docs/scheduling.md.
#pragma once
#include <Halide.h>

namespace sylvite {

namespace backend {
struct Directives;
struct TensorCoreDirective;
} // namespace backend

/// A family of GPUs. One with no schedule of its own runs Ampere's.
enum class Sm { Ampere, Ada, Hopper };

/// One variant of a contraction. The runtime picks among the variants of the device's family.
class TensorCores {
public:
    /// A block computes `m` x `n` sums, `k` at a time. `n` lies along the output's inner dimension.
    TensorCores &tile(int m, int n, int k);
    /// How many steps along k are in flight. The default is as many as fit.
    TensorCores &stages(int count);
    /// Ampere and Ada: how the tile is split among warps.
    TensorCores &warps(int along_m, int along_n);
    /// Hopper: neighbouring blocks load the operand tiles that they share once.
    TensorCores &cluster(int along_m, int along_n);
    /// Hopper: two warpgroups take alternate tiles, which hides the epilogue.
    TensorCores &ping_pong();
    /// Hopper: m lies along the matrix instruction's columns, so that it can be as small as 8.
    TensorCores &swap_operands();
    /// Lets the runtime split k among up to this many blocks. They are added in a fixed order.
    TensorCores &split_k(int at_most);
    /// FP8: leaves the whole sum in the tensor cores, which keep fewer bits than FP32.
    TensorCores &fast_accumulation();
    /// Offers the variant only while `condition`, of scalar inputs and buffer sizes, holds. Selects that the
    /// condition decides are left out of its epilogue.
    TensorCores &when(const Halide::Expr &condition);
    /// Leaves the variant out, instead of failing the build, if it is illegal for this algorithm.
    TensorCores &if_legal();

private:
    friend class FamilySchedule;
    explicit TensorCores(backend::TensorCoreDirective &directive) : directive_(&directive) {}
    backend::TensorCoreDirective *directive_;
};

class FamilySchedule {
public:
    /// Adds a variant that computes `sum`, and all that is pointwise after it, in one tensor-core kernel.
    /// `sum` is the Func with the `+=`, or a Func that calls `sum()`.
    TensorCores tensor_cores(const Halide::Func &sum);

private:
    friend class Schedule;
    FamilySchedule(backend::Directives &directives, Sm family) : directives_(&directives), family_(family) {}
    backend::Directives *directives_;
    Sm family_;
};

/// Make one in a generator's `schedule()`. What it is told stays with the pipeline.
class Schedule {
public:
    explicit Schedule(Halide::Pipeline pipeline);
    FamilySchedule on(Sm family);

private:
    backend::Directives *directives_;
};

} // namespace sylvite
