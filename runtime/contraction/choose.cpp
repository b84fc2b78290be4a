#include "runtime/contraction/choose.h"

#include "runtime/contraction/cost_model.h"

#include <algorithm>
#include <iomanip>

namespace sylvite::runtime {
namespace {

constexpr int largest_cluster = 8;

bool can_split(const Plan &plan) {
    const int most_in_cluster =
        plan.tiling().main_loop == abi::MainLoop::mma ? 1 : largest_cluster / plan.cluster_blocks();
    return plan.cluster_splits >= 1 && plan.cluster_splits <= most_in_cluster && plan.global_splits >= 1 &&
           plan.global_splits <= plan.tiling().max_splits / plan.cluster_splits;
}

/// The quickest way to split k for this kernel.
Plan best_split(const abi::KernelRecord &kernel, const abi::ContractionTraits &traits, const Problem &problem,
                const sylvite_device &device) {
    Plan best{&kernel};
    best.microseconds = estimate_microseconds(problem, traits, best, device);
    const Coverage whole(problem, traits, best);
    const long long blocks = whole.cluster_tiles * best.cluster_blocks();
    for (const int global_splits : {1, 2, 4, 8, 16, 32, 64}) {
        for (const int cluster_splits : {1, 2, 3, 4, 6, 8}) {
            Plan plan{&kernel, cluster_splits, global_splits};
            const int splits = cluster_splits * global_splits;
            if (!can_split(plan) || splits > whole.steps_per_split || blocks > 8LL * device.multiprocessors / splits)
                continue;
            plan.microseconds = estimate_microseconds(problem, traits, plan, device);
            if (plan.microseconds < best.microseconds) best = plan;
        }
    }
    return best;
}

std::vector<Plan> ranked_plans(const abi::KernelTable &table, const Problem &problem, const sylvite_device &device) {
    std::vector<Plan> plans;
    for (const abi::KernelRecord *kernel : candidates(table, abi::Role::variant, device, problem.conditions))
        plans.push_back(best_split(*kernel, table.contraction, problem, device));
    std::ranges::stable_sort(plans, {}, &Plan::microseconds);
    return plans;
}

/// Ranking takes longer than a launch, so each thread remembers its recent choices.
Plan remembered_plan(const abi::KernelTable &table, const Problem &problem, const sylvite_device &device) {
    struct Entry {
        const abi::KernelTable *table = nullptr;
        Problem problem;
        std::array<int, 3> device{};
        Plan plan;
    };
    constexpr int slot_bits = 7;
    thread_local std::vector<Entry> entries(1 << slot_bits);
    uint64_t hash = reinterpret_cast<uintptr_t>(&table);
    for (const long long part : {problem.m, problem.n, problem.k, problem.batches, problem.conditions})
        hash = (hash ^ part) * 0x9e3779b97f4a7c15;
    Entry &entry = entries[hash >> (64 - slot_bits)];
    const std::array traits = {device.sm, device.multiprocessors, device.shared_bytes};
    if (entry.table != &table || entry.problem != problem || entry.device != traits)
        entry = {&table, problem, traits, ranked_plans(table, problem, device)[0]};
    return entry.plan;
}

Plan forced_plan(const Call &call, const abi::KernelRecord &kernel, const abi::KernelTable &table,
                 const Problem &problem) {
    const std::optional<std::array<int, 2>> splits = call.check_forced(kernel, problem.conditions);
    if (!splits) return best_split(kernel, table.contraction, problem, call.device());
    const Plan plan{&kernel, (*splits)[0], (*splits)[1]};
    require(can_split(plan), "options.variant asks for the split ", plan.cluster_splits, "x", plan.global_splits,
            ", but ", kernel.name,
            " takes CxG: C splits in a cluster of at most 8 blocks (1 before Hopper), times G, at most ",
            kernel.contraction.max_splits, " in all");
    return plan;
}

std::string repacking_note(const Plan &plan, const Problem &problem) {
    return concat(plan.repacks_a(problem) ? ", repacking a" : "", plan.repacks_b(problem) ? ", repacking b" : "");
}

} // namespace

Plan choose_plan(Call &call, const abi::KernelTable &table, const Problem &problem) {
    const abi::KernelRecord *forced = call.forced_in(table);
    const Plan plan =
        forced != nullptr ? forced_plan(call, *forced, table, problem) : remembered_plan(table, problem, call.device());
    if (!call.wants_report()) return plan;

    std::string reason = concat(describe(problem), " on sm_", call.device().sm, repacking_note(plan, problem));
    if (forced != nullptr) {
        reason += ", as forced";
    } else {
        reason +=
            concat("\nThe least estimated time among the ", plan.kernel->architecture, " variants, in microseconds:");
        for (const Plan &other : ranked_plans(table, problem, call.device()))
            reason += concat('\n', std::fixed, std::setprecision(1), std::setw(10), other.microseconds, "  ",
                             other.name(), repacking_note(other, problem));
    }
    call.report(plan.name(), reason);
    return plan;
}

} // namespace sylvite::runtime
