#include "planning/plan.h"

#include "abi/text.h"

#include <algorithm>
#include <cmath>

namespace sylvite::planning {

namespace {

/// Only the device knows how rows are grouped. Groups are taken to vary by chance, and by a quarter of their size.
long long clusters_along_m(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan) {
    const int rows = plan.tile_m() * plan.cluster_m;
    if (!traits.is_grouped) return divide_up(problem.m, rows);
    const double groups = likely_groups(problem, traits), size = static_cast<double>(problem.m) / groups;
    double each = size / rows + 0.5;
    if (size < 2 * rows) {
        each = 1;
        for (int full = 1; full <= 4; full++)
            each += std::erfc((full * rows - size) / std::sqrt(2 * size + size * size / 8)) / 2;
    }
    return std::llround(groups * each);
}

} // namespace

Plan Plan::whole(const abi::KernelRecord &kernel) {
    const abi::ContractionTiling &t = kernel.contraction;
    return {.kernel = &kernel, .width = t.widest(), .cluster_m = t.cluster_m, .cluster_n = t.cluster_n};
}

std::string Plan::name() const {
    return concat(kernel->name, tiling().max_splits > 1 ? concat("/", cluster_splits, "x", global_splits) : "",
                  tiling().narrows() ? concat("/w", width) : "",
                  tiling().cluster_shrinks ? concat("/c", cluster_m, "x", cluster_n) : "");
}

abi::StageParams stages_of(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan) {
    constexpr int useful_bytes = 80 * 1024;
    const abi::ContractionTiling &t = plan.tiling();
    if (!t.narrows()) return {t.stages, 0, 0};
    const int a_line = t.tile_k * traits.a_bytes, b_line = t.tile_k * traits.b_bytes;
    const long long a_rows = plan.transposes_a(problem) ? t.tile_m : divide_up(problem.m, 8) * 8;
    // Each tile starts where the swizzle does.
    const int a_bytes = round_up(a_line * static_cast<int>(std::min<long long>(plan.tile_m(), a_rows)), 1024);
    const int b_bytes = b_line * plan.tile_n(), pitch = a_bytes + b_bytes;
    // The last stage's instructions still read the whole of a's tile.
    const int read = a_line * plan.tile_m() + (t.swap_operands ? b_bytes : 0);
    const int room = t.stages * (a_line * t.tile_m + b_line * t.tile_n) - std::max(read - pitch, 0);
    // With more of b in flight, some blocks get ahead of the others, and the last end later.
    const int enough = std::max({useful_bytes * plan.cluster_m / b_bytes, 8, t.stages / 2 + 1});
    return {std::min({room / pitch, t.most_stages, enough}), pitch, t.swap_operands ? b_bytes : a_bytes};
}

Coverage::Coverage(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan)
    : clusters_m(clusters_along_m(problem, traits, plan)),
      clusters_n(divide_up(divide_up(problem.n, plan.tile_n() / traits.products), plan.cluster_n)),
      cluster_tiles(clusters_m * clusters_n * problem.batches),
      steps(divide_up(problem.k / (plan.tiling().is_streamed() ? traits.terms : 1),
                      plan.tiling().tile_k * problem.sharers_of_k)),
      steps_per_split(divide_up(divide_up(steps, plan.cluster_splits), plan.global_splits)) {}

abi::SchedulerParams dense_tiles(const Coverage &cover, const abi::ContractionTraits &traits, const Plan &plan) {
    constexpr int band_rows = 2048; // About the side of the square that one wave of tiles covers.
    abi::SchedulerParams p{};
    p.tile = {plan.tile_m(), plan.tile_n() / traits.products};
    p.steps = static_cast<int>(cover.steps);
    p.steps_per_split = static_cast<int>(cover.steps_per_split);
    p.clusters_m = static_cast<int>(cover.clusters_m);
    p.clusters_n = static_cast<int>(cover.clusters_n);
    p.cluster_tiles = static_cast<int>(cover.cluster_tiles);
    const int band =
        std::clamp(band_rows / (traits.is_grouped ? 2 : 1) / (plan.tile_m() * plan.cluster_m), 1, p.clusters_m);
    p.per_batch = abi::Divisor::of(p.clusters_m * p.clusters_n);
    p.per_band = abi::Divisor::of(band * p.clusters_n);
    p.band = abi::Divisor::of(band);
    p.last_band = abi::Divisor::of(std::max(p.clusters_m % band, 1));
    return p;
}

} // namespace sylvite::planning
