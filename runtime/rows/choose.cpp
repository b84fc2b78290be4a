#include "runtime/rows/choose.h"

#include "runtime/tuning/lookup.h"
#include "runtime/tuning/survey.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

using abi::Walk;

/// The special walks that suit a problem.
struct Needs {
    bool strips, staging, transposing;
};

/// Lower is better: follow the contiguous dimension, be lean, read the row once, avoid clusters, and keep threads
/// light.
auto rank_of(const RowPlan &plan, const RowProblem &problem, const abi::RowTraits &traits, const Needs &needs) {
    const abi::RowLayout &layout = plan.kernel->rows;
    const bool in_cluster = plan.cluster_blocks(traits) > 1;
    const bool peels_short_row = layout.alignment == abi::Alignment::peeled && problem.has_ends &&
                                 problem.columns < 1LL * plan.threads * traits.vector_size;
    // Peeling takes a thread for each end of a row, which a very short one leaves idle. But that costs less than
    // reading it again for each pass.
    const bool is_mostly_ends = peels_short_row && !planning::rereads_rows(traits);
    // With nothing to write along the row, more loads in flight count for more than fewer registers.
    const bool wants_loads = !traits.writes_elements && plan.threads >= 32 && !peels_short_row;
    const int lightness = wants_loads ? -layout.vectors : layout.vectors;
    const bool is_strips = layout.walk == Walk::strips;
    const bool is_transposed = layout.walk == Walk::transposed;
    const bool follows_memory =
        (layout.lies_across_rows() || is_transposed) == problem.is_strided || (is_strips && needs.strips);
    return std::tuple(!follows_memory, is_transposed != needs.transposing, is_strips != needs.strips,
                      (layout.walk == Walk::staged) != needs.staging, is_mostly_ends,
                      layout.alignment == abi::Alignment::any, !layout.is_specialised,
                      layout.alignment != abi::Alignment::aligned, layout.walk != Walk::held,
                      in_cluster ? plan.splits * plan.threads : 0, lightness);
}

class Chooser {
public:
    Chooser(const Call &call, const abi::KernelTable &table, const RowProblem &problem)
        : call_(call), table_(table), problem_(problem) {}

    /// The plan, and a note of where it came from.
    [[nodiscard]] std::pair<RowPlan, const char *> choose() const {
        if (const std::optional<NamedVariant> forced = call_.forced_in(table_, problem_.conditions))
            return {named_plan(*forced), ", as forced"};
        if (call_.is_batch_invariant()) return {invariant_plan(), ", batch-invariant"};
        RowPlan plan;
        if (tuning_generation() != 0 && follow_tuning(call_, table_, tuning_word(), problem_.conditions,
                                                      [&](const NamedVariant &named) { plan = named_plan(named); }))
            return {plan, ", as tuned"};
        return {best_plan(problem_), ""};
    }

    [[nodiscard]] Decision decision(const RowPlan &chosen) const {
        Decision decision{tuning_key(call_, table_, tuning_word(), problem_.conditions), chosen.name(), {}};
        const auto add = [&](const std::optional<RowPlan> &plan) {
            if (plan && std::ranges::count(decision.alternatives, plan->name(), &Alternative::variant) == 0)
                decision.alternatives.push_back({plan->name(), {}});
        };
        for (const abi::KernelRecord *kernel :
             candidates(table_, abi::Role::variant, call_.device(), problem_.conditions)) {
            const std::optional<RowPlan> best = best_row_plan(*kernel, table_.rows, problem_, call_.device());
            add(best);
            for (int threads = 1; best && threads <= abi::most_row_threads; threads *= 2)
                for (const long long splits : {best->splits / 2, best->splits, best->splits * 2})
                    if (threads * 4 >= best->threads && threads <= best->threads * 4)
                        add(row_plan(*kernel, table_.rows, problem_, call_.device(), threads, splits));
        }
        return decision;
    }

private:
    [[nodiscard]] std::string tuning_word() const {
        return concat(problem_.rows, "x", problem_.columns, problem_.is_strided ? ",strided" : "",
                      std::array{",unaligned", ",peeled", ""}.at(static_cast<size_t>(problem_.alignment)));
    }

    [[nodiscard]] RowPlan named_plan(const NamedVariant &named) const {
        const abi::KernelRecord &kernel = *named.kernel;
        require(!named.width, "the variant ", kernel.name, " is given a width, but only products take one");
        require(!named.cluster, "the variant ", kernel.name, " is given a cluster, but only products take one");
        const std::optional<RowPlan> plan =
            named.pair ? row_plan(kernel, table_.rows, problem_, call_.device(), (*named.pair)[0], (*named.pair)[1])
                       : best_row_plan(kernel, table_.rows, problem_, call_.device());
        if (!plan)
            fail(SYLVITE_INVALID_ARGUMENT, "the variant ", kernel.name,
                 named.pair ? concat(" with ", (*named.pair)[0], " threads in ", (*named.pair)[1], " blocks") : "",
                 " can't take these rows of ", problem_.columns, " columns",
                 problem_.alignment >= kernel.rows.alignment ? "" : ", which are not aligned as it needs");
        return *plan;
    }

    [[nodiscard]] RowPlan best_plan(const RowProblem &problem) const {
        const Needs needs{needs_strips(problem, table_.rows, call_.device()),
                          needs_staging(problem, table_.rows, call_.device()),
                          needs_transposing(problem, table_.rows, call_.device())};
        const auto rank = [&](const RowPlan &plan) { return rank_of(plan, problem, table_.rows, needs); };
        std::optional<RowPlan> best;
        for (const abi::KernelRecord *kernel :
             candidates(table_, abi::Role::variant, call_.device(), problem.conditions)) {
            const std::optional<RowPlan> plan = best_row_plan(*kernel, table_.rows, problem, call_.device());
            if (!plan || plan->cluster_blocks(table_.rows) > call_.largest_cluster()) continue;
            if (!best || rank(*plan) < rank(*best)) best = plan;
        }
        if (!best)
            fail(SYLVITE_UNSUPPORTED, "no variant of `", table_.func, "` holds a row of ", problem.columns,
                 " columns; schedule one with split()");
        return *best;
    }

    /// What would be best for a fixed number of rows. Peeling and staging are left out, since they go by each row's
    /// address.
    [[nodiscard]] RowPlan invariant_plan() const {
        constexpr long long typical_rows = 256;
        RowProblem typical = problem_;
        typical.rows = typical.inner_rows = typical_rows;
        typical.is_strided = typical.has_neighbours = problem_.has_strided_columns;
        typical.is_dense = false;
        typical.conditions &= table_.sizeless_conditions;
        if (typical.alignment == abi::Alignment::peeled) typical.alignment = abi::Alignment::any;
        const RowPlan plan = best_plan(typical);
        return named_plan({plan.kernel, std::array{plan.threads, static_cast<int>(plan.splits)}, {}, {}});
    }

    const Call &call_;
    const abi::KernelTable &table_;
    const RowProblem &problem_;
};

} // namespace

RowPlan choose_row_plan(Call &call, const abi::KernelTable &table, const RowProblem &problem) {
    const Chooser chooser(call, table, problem);
    const auto [plan, source] = chooser.choose();
    if (call.wants_report())
        call.report(plan.name(), concat(problem.rows, " rows of ", problem.columns,
                                        problem.is_strided ? ", strided,"
                                        : problem.has_ends ? ", unaligned,"
                                                           : "",
                                        " on sm_", call.device().sm, source, "\nEach row has ", plan.splits,
                                        plan.splits == 1 ? " block" : " blocks", " of ", plan.threads, " threads."));
    if (std::vector<Decision> *decisions = running_survey()) decisions->push_back(chooser.decision(plan));
    return plan;
}

} // namespace sylvite::runtime
