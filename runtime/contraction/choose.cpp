#include "runtime/contraction/choose.h"

#include "planning/families.h"
#include "planning/plans.h"
#include "runtime/tuning/lookup.h"
#include "runtime/tuning/survey.h"

#include <algorithm>
#include <iomanip>
#include <memory>

namespace sylvite::runtime {
namespace {

using planning::Plan;
using planning::Problem;

enum class Source { estimate, table, caller };

struct Choice {
    Plan plan;
    Source source = Source::estimate;
};

/// All that a choice depends on, beside the kernels and the problem.
using Setting = std::array<long long, 7>;

struct RecentChoice {
    const abi::KernelTable *table = nullptr;
    Problem problem;
    Setting setting{};
    Choice choice;
};
constexpr int slot_bits = 9;
using RecentChoices = std::array<RecentChoice, size_t{1} << slot_bits>;

/// This thread's. Null once they are destroyed: a later destructor may still make a call.
RecentChoices *recent_choices() {
    thread_local bool is_destroyed = false;
    if (is_destroyed) return nullptr;
    thread_local const struct Owner {
        std::unique_ptr<RecentChoices> choices = std::make_unique<RecentChoices>();
        ~Owner() { is_destroyed = true; }
    } owner;
    return owner.choices.get();
}

/// Unsplit, two such variants add the same terms in the same order, and have the same epilogue.
bool round_alike(const abi::KernelRecord &a, const abi::KernelRecord &b) {
    return a.condition == b.condition && a.contraction.main_loop == b.contraction.main_loop &&
           a.is_untested == b.is_untested && a.contraction.promotes == b.contraction.promotes &&
           (!a.contraction.promotes || a.contraction.tile_k == b.contraction.tile_k);
}

class Chooser {
public:
    Chooser(const Call &call, const abi::KernelTable &table, const Problem &problem)
        : call_(call), table_(table), problem_(problem) {}

    [[nodiscard]] Choice choose() const {
        const std::optional<NamedVariant> forced = call_.forced_in(table_, problem_.conditions);
        return forced ? Choice{named_plan(*forced), Source::caller} : remembered();
    }

    [[nodiscard]] std::vector<Plan> ranked() const {
        std::vector<Plan> plans = all_plans();
        std::ranges::stable_sort(plans, {}, &Plan::microseconds);
        return plans;
    }

    [[nodiscard]] std::string explain(const Choice &choice) const {
        std::string reason = concat(describe(problem_), " on sm_", call_.device().sm, repacking_note(choice.plan),
                                    problem_.batch_invariant ? ", batch-invariant" : "");
        if (choice.source != Source::estimate)
            return reason + (choice.source == Source::caller ? ", as forced" : ", as tuned");
        reason += concat("\nThe least estimated time among the ", choice.plan.kernel->architecture,
                         " variants, in microseconds:");
        std::vector<const abi::KernelRecord *> listed;
        for (const Plan &other : ranked()) {
            if (std::ranges::count(listed, other.kernel) > 0) continue;
            listed.push_back(other.kernel);
            reason += concat('\n', std::fixed, std::setprecision(1), std::setw(10), other.microseconds, "  ",
                             other.name(), repacking_note(other));
        }
        return reason;
    }

    [[nodiscard]] Decision decision(const Plan &chosen) const {
        Decision decision{tuning_key(call_, table_, tuning_word(problem_), problem_.conditions), chosen.name(), {}};
        for (const Plan &plan : ranked())
            decision.alternatives.push_back({plan.name(), [plan, problem = problem_, traits = table_.contraction,
                                                           device = call_.device()](const planning::Costs &costs) {
                                                 return estimate_microseconds(problem, traits, plan, device, costs);
                                             }});
        return decision;
    }

private:
    [[nodiscard]] std::vector<Plan> all_plans() const {
        const long long conditions = problem_.conditions & (problem_.batch_invariant ? table_.sizeless_conditions : -1);
        const auto kernels =
            candidates(table_, abi::Role::variant, call_.device(), conditions, [&](const abi::KernelRecord &kernel) {
                // Whether it streams would depend on how a batch's rows are aligned.
                return Plan::whole(kernel).can_address(problem_) &&
                       !(problem_.batch_invariant && kernel.contraction.is_streamed());
            });
        std::vector<Plan> plans;
        for (const abi::KernelRecord *kernel : kernels)
            if (!problem_.batch_invariant ||
                (table_.contraction.sums_columns ? kernel == kernels[0] : round_alike(*kernel, *kernels[0])))
                std::ranges::copy(plans_of(*kernel), std::back_inserter(plans));
        const auto fits = [&](const Plan &plan) { return plan.cluster_blocks() <= call_.largest_cluster(); };
        if (std::ranges::any_of(plans, fits)) std::erase_if(plans, std::not_fn(fits));
        return plans;
    }

    [[nodiscard]] std::vector<Plan> plans_of(const abi::KernelRecord &kernel) const {
        std::vector<Plan> plans = plans_for(kernel, table_.contraction, problem_, call_.device());
        std::erase_if(plans, [&](const Plan &plan) {
            const bool has_smaller =
                plan.cluster_splits > 1 || (plan.tiling().cluster_shrinks && plan.cluster_blocks() > 1);
            return has_smaller && plan.cluster_blocks() * plan.cluster_splits > call_.largest_cluster();
        });
        return plans;
    }

    /// What the name leaves open is the model's choice.
    [[nodiscard]] Plan named_plan(const NamedVariant &named) const {
        const abi::KernelRecord &kernel = *named.kernel;
        const abi::ContractionTiling &t = kernel.contraction;
        Plan plan = quickest(plans_of(kernel));
        require(plan.can_address(problem_), "the variant ", kernel.name,
                t.is_streamed() ? " takes only aligned, contiguous operands, and whole runs of k"
                                : " can't take batches by pointers");
        plan.width = named.width.value_or(plan.width);
        if (named.cluster) {
            std::tie(plan.cluster_m, plan.cluster_n) = std::tuple_cat(*named.cluster);
            require(has_legal_cluster(plan), "the cluster is ", plan.cluster_m, "x", plan.cluster_n, ", but ",
                    kernel.name, " takes ", t.cluster_shrinks ? "sides that divide " : "only ", t.cluster_m, "x",
                    t.cluster_n);
            if (!has_legal_split(plan)) plan.cluster_splits = 1;
        }
        if (named.pair) {
            std::tie(plan.cluster_splits, plan.global_splits) = std::tuple_cat(*named.pair);
            if (t.cluster_shrinks && !named.cluster && !has_legal_split(plan)) plan.cluster_m = plan.cluster_n = 1;
        }
        require(has_legal_split(plan), "the split is ", plan.cluster_splits, "x", plan.global_splits, ", but ",
                kernel.name,
                " takes CxG: C splits in a cluster of at most 8 blocks (1 unless on Hopper, or streamed), times G (1 "
                "on Hopper, "
                "unless it swaps and does not narrow), at most ",
                t.max_splits, " in all");
        require(has_legal_width(plan, problem_), "the width is ", plan.width, ", but for these operands ", kernel.name,
                " takes ", plan.narrowest(problem_), " to ", t.widest(), ", in steps of ", plan.width_step(problem_));
        return plan;
    }

    [[nodiscard]] Choice tuned_or_estimated(bool has_table) const {
        Plan plan;
        if (has_table && !problem_.batch_invariant &&
            follow_tuning(call_, table_, tuning_word(problem_), problem_.conditions,
                          [&](const NamedVariant &named) { plan = named_plan(named); }))
            return {plan, Source::table};
        return {quickest(all_plans())};
    }

    /// Ranking takes longer than a launch, so each thread caches its recent choices.
    [[nodiscard]] Choice remembered() const {
        RecentChoices *recent = recent_choices();
        const unsigned generation = tuning_generation();
        if (recent == nullptr) return tuned_or_estimated(generation != 0);
        uint64_t hash = reinterpret_cast<uintptr_t>(&table_);
        for (const long long part : {problem_.m, problem_.n, problem_.k, problem_.batches, problem_.conditions})
            hash = (hash ^ part) * 0x9e3779b97f4a7c15;
        RecentChoice &entry = (*recent)[hash >> (64 - slot_bits)];
        const sylvite_device &device = call_.device();
        const bool takes_untested = planning::family_of(device.sm).has_untested && allows_untested();
        const Setting setting = {device.sm,
                                 device.multiprocessors,
                                 device.shared_bytes,
                                 planning::gigabytes_per_second(device),
                                 call_.largest_cluster(),
                                 generation,
                                 takes_untested ? 1 : 0};
        if (entry.table != &table_ || entry.problem != problem_ || entry.setting != setting)
            entry = {&table_, problem_, setting, tuned_or_estimated(generation != 0)};
        return entry.choice;
    }

    [[nodiscard]] std::string repacking_note(const Plan &plan) const {
        return concat(plan.repacks_a(problem_) ? ", repacking a" : "", plan.repacks_b(problem_) ? ", repacking b" : "");
    }

    const Call &call_;
    const abi::KernelTable &table_;
    const Problem &problem_;
};

} // namespace

Plan choose_plan(Call &call, const abi::KernelTable &table, const Problem &problem) {
    const Chooser chooser(call, table, problem);
    const Choice choice = chooser.choose();
    if (call.wants_report()) call.report(choice.plan.name(), chooser.explain(choice));
    if (std::vector<Decision> *decisions = running_survey()) decisions->push_back(chooser.decision(choice.plan));
    return choice.plan;
}

} // namespace sylvite::runtime
