// A contraction as the choice of a variant sees it: sizes and layouts, but no addresses.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"
#include "runtime/arithmetic.h"

#include <string>

namespace sylvite::runtime {

/// Main loops read rows that are contiguous along one dimension, and start at multiples of 16 bytes.
enum class Layout : int { k_major, transposed, unaligned };

struct Problem {
    long long m = 0, n = 0, k = 0, batches = 0;
    Layout a = Layout::k_major, b = Layout::k_major;
    bool out_is_aligned = true;
    bool has_usual_formats = true; // Each operand is in the first of the formats that the algorithm allows.
    bool has_pointers = false;     // Its batches are given by arrays of them.
    bool batch_invariant = false;
    int epilogue_cost = 0;
    long long conditions = 1;

    bool operator==(const Problem &) const = default;
};

/// Gives dimensions of one element the strides that suit the kernels, and describes the result.
Problem normalise(abi::ContractionRequest &request, const abi::ContractionTraits &traits);

std::string describe(const Problem &problem);
/// As one word of a tuning table.
std::string tuning_word(const Problem &problem);

/// A variant, with how much of its tile's n a launch uses, and how it splits k.
struct Plan {
    const abi::KernelRecord *kernel = nullptr;
    int width = 0, cluster_splits = 1, global_splits = 1;
    double microseconds = 0; // Estimated.

    [[nodiscard]] const abi::ContractionTiling &tiling() const { return kernel->contraction; }
    [[nodiscard]] int cluster_blocks() const { return tiling().cluster_m * tiling().cluster_n; }
    [[nodiscard]] bool repacks_a(const Problem &problem) const { return repacks(problem.a, tiling().a_transposable); }
    [[nodiscard]] bool repacks_b(const Problem &problem) const { return repacks(problem.b, tiling().b_transposable); }
    [[nodiscard]] bool can_address(const Problem &problem) const {
        return !problem.has_pointers || !tiling().uses_tma() || tiling().device_maps;
    }
    /// Whether a block takes one tile after another.
    [[nodiscard]] bool is_persistent() const { return tiling().persistent && cluster_splits == 1; }
    /// Kernels have a main loop for each width only for the usual forms of the operands.
    [[nodiscard]] bool may_narrow(const Problem &problem) const {
        return problem.has_usual_formats && (problem.a == Layout::k_major || repacks_a(problem)) &&
               (problem.b == Layout::k_major || repacks_b(problem));
    }
    /// As `options.variant` takes it.
    [[nodiscard]] std::string name() const;

private:
    static bool repacks(Layout layout, bool transposable) {
        return layout == Layout::unaligned || (layout == Layout::transposed && !transposable);
    }
};

/// The ring of a Hopper kernel, whose stages shrink to the rows and columns that a launch uses.
struct StageRing {
    int count, pitch, row_bytes;

    StageRing(const Problem &problem, const Plan &plan);
};

/// How a plan covers a problem.
struct Coverage {
    long long clusters_m, clusters_n, cluster_tiles, steps_per_split;

    Coverage(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan);
};

} // namespace sylvite::runtime
