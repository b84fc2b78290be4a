#include "planning/plans.h"

#include <algorithm>

namespace sylvite::planning {
namespace {

constexpr int largest_cluster = 8;

/// Adds `whole`, and its splits that fill the GPU about once.
void add_splits(const Plan &whole, const Coverage &cover, const sylvite_device &device, std::vector<Plan> &plans) {
    for (const int in_cluster : {1, 2, 3, 4, 6, 8}) {
        const long long room =
            resident_clusters(device, whole.cluster_blocks() * in_cluster, whole.kernel->blocks_per_sm);
        if (in_cluster > 1 && cover.cluster_tiles > 2 * room) break;
        const long long filling = std::min({room / cover.cluster_tiles, 1LL * whole.tiling().max_splits / in_cluster,
                                            cover.steps_per_split / in_cluster});
        const auto add = [&](long long across_clusters) {
            Plan plan = whole;
            plan.cluster_splits = in_cluster;
            plan.global_splits = static_cast<int>(across_clusters);
            if (has_legal_split(plan) && (in_cluster == 1 || in_cluster <= cover.steps_per_split))
                plans.push_back(plan);
        };
        add(1);
        if (filling >= 2) add(filling);
        if (filling >= 4) add(filling / 2);
        // Its blocks are brief and its tiles don't narrow, so only more splits can even out a few waves.
        if (whole.tiling().is_streamed() && in_cluster == 1)
            for (const int more : {2, 3, 4, 6, 8})
                if (more > filling && more <= cover.steps_per_split && more * cover.cluster_tiles <= 8 * room)
                    add(more);
    }
}

/// Adds `plan` at each width that needs fewer tiles than the one below it.
void add_widths(Plan plan, const abi::ContractionTraits &traits, const Problem &problem, const sylvite_device &device,
                std::vector<Plan> &plans) {
    const abi::ContractionTiling &t = plan.tiling();
    long long narrower_tiles = 0;
    const bool keeps_width = problem.batch_invariant && traits.sums_columns && !t.width_is_m();
    for (plan.width = keeps_width ? t.widest() : t.narrowest; plan.width <= t.widest(); plan.width += t.width_step) {
        const Coverage cover(problem, traits, plan);
        if (!has_legal_width(plan, problem) || cover.cluster_tiles == narrower_tiles) continue;
        narrower_tiles = cover.cluster_tiles;
        if (t.max_splits > 1 && !problem.batch_invariant) {
            add_splits(plan, cover, device, plans);
        } else {
            plans.push_back(plan);
        }
    }
}

} // namespace

bool has_legal_split(const Plan &plan) {
    const int most_in_cluster = plan.tiling().splits_in_cluster ? largest_cluster / plan.cluster_blocks() : 1;
    const bool stays_in_cluster = plan.tiling().persistent;
    return (!stays_in_cluster || plan.global_splits == 1) && plan.cluster_splits >= 1 &&
           plan.cluster_splits <= most_in_cluster && plan.global_splits >= 1 &&
           plan.global_splits <= plan.tiling().max_splits / plan.cluster_splits;
}

bool has_legal_width(const Plan &plan, const Problem &problem) {
    const abi::ContractionTiling &t = plan.tiling();
    return plan.width == t.widest() || (plan.width >= plan.narrowest(problem) && plan.width < t.widest() &&
                                        plan.width % plan.width_step(problem) == 0);
}

bool has_legal_cluster(const Plan &plan) {
    const abi::ContractionTiling &t = plan.tiling();
    if (!t.cluster_shrinks) return plan.cluster_m == t.cluster_m && plan.cluster_n == t.cluster_n;
    return t.cluster_m % plan.cluster_m == 0 && t.cluster_n % plan.cluster_n == 0;
}

std::vector<Plan> plans_for(const abi::KernelRecord &kernel, const abi::ContractionTraits &traits,
                            const Problem &problem, const sylvite_device &device) {
    std::vector<Plan> plans;
    Plan plan = Plan::whole(kernel);
    for (plan.cluster_m = 1; plan.cluster_m <= kernel.contraction.cluster_m; plan.cluster_m *= 2)
        for (plan.cluster_n = 1; plan.cluster_n <= kernel.contraction.cluster_n; plan.cluster_n *= 2)
            if (has_legal_cluster(plan)) add_widths(plan, traits, problem, device, plans);
    for (Plan &each : plans) each.microseconds = estimate_microseconds(problem, traits, each, device);
    return plans;
}

Plan quickest(const std::vector<Plan> &plans) {
    return std::ranges::min(plans, {}, &Plan::microseconds);
}

} // namespace sylvite::planning
