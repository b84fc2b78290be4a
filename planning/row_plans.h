// The ways in which a row kernel's threads can lie over some rows.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"
#include "planning/arithmetic.h"

#include <sylvite/runtime.h>

#include <array>
#include <optional>
#include <string>

namespace sylvite::planning {

struct RowProblem {
    long long columns = 0, rows = 0;
    long long inner_rows = 0; // The first row dimension.
    abi::Alignment alignment = abi::Alignment::any;
    bool has_ends = false; // Some rows start or end off a vector's alignment.
    bool is_dense = false; // Its rows lie end to end.
    bool has_strided_columns = false;
    bool has_aligned_columns = false; // Each starts on a vector's alignment.
    bool has_neighbours = false;      // It is contiguous across rows, and not along them.
    bool is_strided = false;          // And so over at least a warp's rows.
    long long row_stride = 0;         // Of the first row dimension, in elements.
    long long conditions = 1;
};

RowProblem describe_rows(const abi::RowRequest &request, const abi::RowTraits &traits);

/// Whether it goes over a row again after a fold, for another fold or to write its elements.
bool rereads_rows(const abi::RowTraits &traits);

/// Whether the fixed blocks of the walk across its neighbours would be mostly idle, or its rows are tiny and many.
bool needs_strips(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device);

/// Whether its rows are so short and so many that they are best staged in shared memory.
bool needs_staging(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device);

/// Whether its rows are strided, and have enough neighbours and work to fill the GPU with a thread for each.
bool needs_transposing(const RowProblem &problem, const abi::RowTraits &traits, const sylvite_device &device);

struct RowPlan {
    const abi::KernelRecord *kernel = nullptr;
    int threads = 0; // Of one block, on one row; or on all its rows, if they are transposed.
    long long splits = 1, split_columns = 0;
    int rows_per_block = 1; // Or strips.
    long long groups = 0;   // Of rows, each with `splits` blocks.
    int run_strips = 0;     // How many strips lie along a block's x.
    int shared_bytes = 0;

    [[nodiscard]] std::array<int, 3> block() const {
        if (kernel->rows.walk == abi::Walk::transposed) return {1, rows_per_block, 1};
        if (kernel->rows.walk != abi::Walk::strips) return {threads, rows_per_block, 1};
        return {run_strips, threads * (rows_per_block / run_strips), 1};
    }
    [[nodiscard]] int cluster_blocks(const abi::RowTraits &traits) const {
        return kernel->rows.walk == abi::Walk::held && traits.levels > 0 ? static_cast<int>(splits) : 1;
    }
    /// As `options.variant` takes it.
    [[nodiscard]] std::string name() const;
};

/// Nothing, if the kernel can't take the problem: with these threads on a row and this many blocks, or at all.
std::optional<RowPlan> row_plan(const abi::KernelRecord &kernel, const abi::RowTraits &traits,
                                const RowProblem &problem, const sylvite_device &device, long long threads,
                                long long splits);
std::optional<RowPlan> best_row_plan(const abi::KernelRecord &kernel, const abi::RowTraits &traits,
                                     const RowProblem &problem, const sylvite_device &device);

} // namespace sylvite::planning
