// Sylvite's scheduling directives. See docs/scheduling.md.
#pragma once
#include <Halide.h>

namespace sylvite {

namespace backend {
struct ChainDirective;
struct Directives;
struct RowDirective;
struct TensorCoreDirective;
} // namespace backend

/// A family of GPUs. One with no schedule of its own runs Ampere's.
enum class Sm {
    Ampere,      // sm_80 to sm_87
    Ada,         // sm_89
    Hopper,      // sm_90
    Blackwell,   // sm_100 and sm_103
    BlackwellRtx // sm_120 and sm_121
};

/// One variant of a contraction. The runtime picks among the variants of the device's family.
class TensorCores {
public:
    /// A block computes `m` x `n` sums, `k` at a time. `n` lies along the output's inner dimension.
    TensorCores &tile(int m, int n, int k);
    /// Hopper: lets the runtime narrow the tile, down to this n, so that the last wave of tiles is full. With
    /// `swap_operands()` it is m that narrows, so that tiles fit any number of rows.
    TensorCores &narrow_to(int n, int step = 16);
    /// How many steps along k are in flight. From 2 to 32, within shared memory. By default as many as fit, up to
    /// 8 on Hopper, 10 on Blackwell, and 4 elsewhere.
    TensorCores &stages(int count);
    /// Ampere, Ada and BlackwellRtx: how the tile is split among warps.
    TensorCores &warps(int along_m, int along_n);
    /// Hopper: neighbouring blocks load the operand tiles that they share once. Blackwell: (2, 1) is a pair.
    TensorCores &cluster(int along_m, int along_n);
    /// Hopper: as `cluster`, but the runtime may halve either side, down to one block.
    TensorCores &cluster_up_to(int along_m, int along_n);
    /// Hopper: two warpgroups take alternate tiles, which hides the epilogue.
    TensorCores &ping_pong();
    /// Hopper: m lies along the matrix instruction's columns, so that it can be as small as 8.
    TensorCores &swap_operands();
    /// Lets the runtime split k among up to this many blocks. They are added in a fixed order.
    TensorCores &split_k(int at_most);
    /// FP8: leaves the whole sum in the tensor cores, which keep fewer bits than FP32.
    TensorCores &fast_accumulation();
    /// BlackwellRtx: multiplies FP8 by the block-scaled instruction, with scales of 1.
    TensorCores &full_rate_fp8();
    /// From Hopper on: builds the tensor maps on the device, which batches that are given by pointers need.
    TensorCores &device_maps();
    /// Each warp takes tiles of its own, and reads 16-bit operands of any strides with no copy in between. For products
    /// that are tiny, or thin and unaligned.
    TensorCores &direct();
    /// For few rows of m: each thread decodes its part of the operand along n in registers, so that a computed one
    /// never passes through memory. Offered only for aligned operands, so give it another variant for the rest.
    /// `warps_along_k` teams, each of `warps()`, share out the tile's k.
    TensorCores &streamed(int warps_along_k = 1);
    /// An operand that would be gathered is first copied into a matrix, which pays if many tiles read each row.
    /// TMA reads it in place instead if only its reduced axes lie apart, and the first is whole steps long.
    TensorCores &repack();
    /// FP32 operands keep only their first 11 bits. Every variant of the sum must have this, or none.
    TensorCores &tf32();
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

/// One variant of a row kernel. The runtime ranks those that can take the row by fixed rules; see docs/scheduling.md.
class RowKernel {
public:
    /// How many 16-byte vectors of each input a thread has in flight. The default is 4.
    RowKernel &vectors(int count);
    /// The row stays in the registers of one warp, which takes several short rows at once.
    RowKernel &per_warp();
    /// The default: in those of one block, or of part of a warp if that is enough.
    RowKernel &per_block();
    /// Hopper: in those of up to this many blocks.
    RowKernel &per_cluster(int at_most);
    /// For many short rows that lie end to end: a block copies its rows to shared memory, where each takes few lanes.
    RowKernel &staged();
    /// For any length: the row is read once for each pass, and shared by up to this many blocks if rows are few.
    RowKernel &split(int at_most);
    /// Likewise, for rows that are strided in memory: vectors lie across neighbouring rows.
    RowKernel &across_rows(int at_most);
    /// Likewise, but each launch shapes its blocks: for strided rows that are short, or have few neighbours.
    RowKernel &in_strips(int at_most);
    /// Likewise, but strided rows pass through shared memory, and each has one thread: for costly folds of many rows.
    RowKernel &transposed(int at_most);
    /// A leaner variant, offered only while all rows are contiguous, and start and end on a vector's alignment.
    RowKernel &aligned();
    /// Almost as lean, for any width: rows must be contiguous, and start equally far from it in every tensor.
    RowKernel &peeled();
    /// Offers the variant only while `condition`, of scalar inputs and buffer sizes, holds. Selects that the
    /// condition decides are left out of it.
    RowKernel &when(const Halide::Expr &condition);
    /// Leaves the variant out, instead of failing the build, if it is illegal for this algorithm.
    RowKernel &if_legal();

private:
    friend class FamilySchedule;
    explicit RowKernel(backend::RowDirective &directive) : directive_(&directive) {}
    backend::RowDirective *directive_;
};

/// One variant of a chain. The runtime picks among those that are wide enough.
class ChainKernel {
public:
    /// A block takes this many `rows`, and this many `keys` at a time. With no `keys`, the most that fit.
    ChainKernel &tile(int rows, int keys = 0);
    /// The longest first sum that it takes, and the most columns of the second: 64, 128, 192 or 256. By default 128.
    ChainKernel &sizes(int key_size, int value_size);
    /// Also takes larger sizes, in pieces of `sizes()`. That is several times slower.
    ChainKernel &any_size();
    /// Hopper: reads operands of any layout or formula, row by row. Without this it needs aligned tensors, for TMA.
    ChainKernel &gather();
    /// Hopper: two blocks of 64 rows share a multiprocessor, so that one weighs or ends a tile while the other
    /// multiplies.
    ChainKernel &paired();
    /// For a tile of 16 rows: four warps share each step's keys, and decode them in registers.
    ChainKernel &streamed();
    /// Offers the variant only while `condition`, of scalar inputs and buffer sizes, holds. Selects that the
    /// condition decides are left out of it.
    ChainKernel &when(const Halide::Expr &condition);
    /// Leaves the variant out, instead of failing the build, if it is illegal for this algorithm.
    ChainKernel &if_legal();

private:
    friend class FamilySchedule;
    explicit ChainKernel(backend::ChainDirective &directive) : directive_(&directive) {}
    backend::ChainDirective *directive_;
};

class FamilySchedule {
public:
    /// Adds a variant that computes `sum`, and all that is pointwise after it, in one tensor-core kernel.
    /// `sum` is the Func with the `+=`, or a Func that calls `sum()`.
    TensorCores tensor_cores(const Halide::Func &sum);
    /// Adds a variant that writes all of `outputs` in one kernel, with the reductions along a row that they use.
    RowKernel row_kernel(const std::vector<Halide::Func> &outputs);
    /// Adds a variant that writes all of `outputs` in one kernel, from a product, folds along its columns, and a second
    /// product over them. The first product is never stored. The first output is the one that holds the second.
    ChainKernel chain(const std::vector<Halide::Func> &outputs);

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
