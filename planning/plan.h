// One way to run a contraction, and what follows from it.
#pragma once
#include "planning/arithmetic.h"
#include "planning/problem.h"

namespace sylvite::planning {

/// A variant, with how much of its tile and of its cluster a launch uses, and how it splits k.
struct Plan {
    const abi::KernelRecord *kernel = nullptr;
    int width = 0, cluster_m = 1, cluster_n = 1, cluster_splits = 1, global_splits = 1;
    double microseconds = 0; // Estimated.

    /// With its whole tile and cluster, and no split.
    static Plan whole(const abi::KernelRecord &kernel);

    [[nodiscard]] const abi::ContractionTiling &tiling() const { return kernel->contraction; }
    [[nodiscard]] int tile_m() const { return tiling().width_is_m() ? width : tiling().tile_m; }
    [[nodiscard]] int tile_n() const { return tiling().width_is_m() ? tiling().tile_n : width; }
    [[nodiscard]] int cluster_blocks() const { return cluster_m * cluster_n; }
    [[nodiscard]] bool reads_lines_of_a(const Problem &problem) const {
        return tiling().a_has_lines && problem.a_in_lines;
    }
    [[nodiscard]] bool reads_lines_of_b(const Problem &problem) const {
        return tiling().b_has_lines && problem.b_in_lines;
    }
    [[nodiscard]] bool repacks_a(const Problem &problem) const {
        if (reads_lines_of_a(problem)) return false;
        return tiling().gathers_a ? !problem.a_gathers && problem.k > 0 : repacks(problem.a, tiling().a_transposable);
    }
    [[nodiscard]] bool repacks_b(const Problem &problem) const {
        if (reads_lines_of_b(problem)) return false;
        return tiling().gathers_b ? !problem.b_gathers && problem.k > 0 : repacks(problem.b, tiling().b_transposable);
    }
    [[nodiscard]] bool transposes_a(const Problem &problem) const {
        return problem.a == Layout::transposed && !tiling().gathers_a && !repacks_a(problem);
    }
    [[nodiscard]] bool transposes_b(const Problem &problem) const {
        return problem.b == Layout::transposed && !tiling().gathers_b && !repacks_b(problem);
    }
    [[nodiscard]] bool can_address(const Problem &problem) const {
        if (tiling().is_streamed()) return problem.streams;
        return !problem.has_pointers || !tiling().uses_tma() || tiling().device_maps;
    }
    /// Whether a block takes one tile after another.
    [[nodiscard]] bool is_persistent() const { return tiling().persistent && cluster_splits == 1; }
    /// A transposed operand's tile narrows by whole boxes.
    [[nodiscard]] int width_step(const Problem &problem) const {
        return (tiling().width_is_m() ? transposes_a(problem) : transposes_b(problem)) ? 64 : tiling().width_step;
    }
    /// Kernels have a main loop for each width only for the usual formats.
    [[nodiscard]] int narrowest(const Problem &problem) const {
        const bool narrows = problem.has_usual_formats && tiling().narrows();
        return narrows ? round_up(tiling().narrowest, width_step(problem)) : tiling().widest();
    }
    /// As `options.variant` takes it.
    [[nodiscard]] std::string name() const;

private:
    [[nodiscard]] bool repacks(Layout layout, bool transposable) const {
        if (tiling().is_streamed() || (tiling().is_direct() && layout != Layout::computed)) return false;
        return layout >= Layout::unaligned || (layout == Layout::transposed && !transposable);
    }
};

/// A Hopper kernel's stages shrink to the rows and columns that a launch uses.
abi::StageParams stages_of(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan);

/// How a plan covers a problem.
struct Coverage {
    long long clusters_m, clusters_n, cluster_tiles, steps, steps_per_split;

    Coverage(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan);
};

/// What the dense tile scheduler needs, apart from the batches' extents and where a piece of the output starts.
abi::SchedulerParams dense_tiles(const Coverage &cover, const abi::ContractionTraits &traits, const Plan &plan);

} // namespace sylvite::planning
