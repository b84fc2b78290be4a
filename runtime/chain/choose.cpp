#include "runtime/chain/choose.h"

#include "runtime/tuning/lookup.h"
#include "runtime/tuning/survey.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

class ChainChooser {
public:
    ChainChooser(const Call &call, const abi::KernelTable &table, const abi::ChainRequest &request)
        : call_(call), table_(table), request_(request) {}

    /// The plan, and a note of where it came from.
    [[nodiscard]] std::pair<ChainPlan, const char *> choose() const {
        if (const std::optional<NamedVariant> forced = call_.forced_in(table_, request_.conditions))
            return {named_plan(*forced), ", as forced"};
        if (call_.is_batch_invariant()) return {invariant_plan(), ", batch-invariant"};
        ChainPlan plan;
        if (tuning_generation() != 0 && follow_tuning(call_, table_, problem(), request_.conditions,
                                                      [&](const NamedVariant &named) { plan = named_plan(named); }))
            return {plan, ", as tuned"};
        return {quickest(all_plans()), ""};
    }

    [[nodiscard]] Decision decision(const ChainPlan &chosen) const {
        Decision decision{tuning_key(call_, table_, problem(), request_.conditions), chosen.name(), {}};
        std::vector<ChainPlan> plans = all_plans();
        std::ranges::stable_sort(plans, {}, &ChainPlan::microseconds);
        for (const ChainPlan &plan : plans) decision.alternatives.push_back({plan.name(), {}});
        return decision;
    }

    /// The rows' extents and sharers, the keys and those that the first row sees, and the sizes.
    [[nodiscard]] std::string problem() const {
        std::string word;
        for (int d = 0; d < table_.chain.dims; d++) word += concat(request_.extents[d], ":", request_.sharers[d], "x");
        return concat(word, request_.keys, ":", std::max(request_.first_span, 0LL), "x", request_.size, "x",
                      request_.value_size,
                      request_.key_tensor.rank > 0 && !planning::has_aligned_tensors(request_) ? ",unaligned" : "");
    }

private:
    static ChainPlan quickest(const std::vector<ChainPlan> &plans) {
        return std::ranges::min(plans, {}, &ChainPlan::microseconds);
    }

    [[nodiscard]] std::vector<ChainPlan> plans_of(const abi::KernelRecord &kernel) const {
        return planning::chain_plans(kernel, table_.chain, request_, call_.device());
    }

    [[nodiscard]] std::vector<ChainPlan> all_plans() const {
        std::vector<ChainPlan> plans;
        for (const abi::KernelRecord *kernel :
             candidates(table_, abi::Role::variant, call_.device(), request_.conditions))
            std::ranges::copy(plans_of(*kernel), std::back_inserter(plans));
        if (plans.empty())
            fail(SYLVITE_UNSUPPORTED, "no variant of `", table_.func, "` takes sizes of ", request_.size, " and ",
                 request_.value_size, " in this layout; sizes go up to ", abi::max_chain_size,
                 ", and need a variant with such sizes() and gather()");
        return plans;
    }

    [[nodiscard]] ChainPlan named_plan(const NamedVariant &named) const {
        const abi::KernelRecord &kernel = *named.kernel;
        require(!named.width && !named.cluster, "the variant ", kernel.name,
                " is given a width or a cluster, but only products take those");
        std::vector<ChainPlan> plans = plans_of(kernel);
        require(!plans.empty(), "the variant ", kernel.name, " can't take sizes of ", request_.size, " and ",
                request_.value_size,
                kernel.chain.gathers || planning::has_aligned_tensors(request_) ? ""
                                                                                : ", in operands that are not aligned");
        if (!named.pair) return call_.is_batch_invariant() ? plans[0] : quickest(plans);
        constexpr int most_blocks = 1024;
        const auto [blocks, mode] = *named.pair;
        require(mode <= 2 && (mode == 1 || blocks <= most_blocks), "the variant ", kernel.name, " is given /", blocks,
                "x", mode, ", but the second number must be 1, or 2 to split tiles among at most ", most_blocks,
                " blocks");
        ChainPlan plan = mode == 1 ? plans.front() : plans.back();
        plan.blocks = plan.splits ? blocks : std::min<long long>(blocks, plan.batches * plan.batch_tiles);
        plan.draws &= kernel.chain.main_loop == abi::MainLoop::wgmma;
        return plan;
    }

    /// A row's bits depend on how many keys a step has, so that is taken from a variant that no layout rules out.
    [[nodiscard]] ChainPlan invariant_plan() const {
        std::vector<ChainPlan> plans = all_plans();
        const auto rank = [&](const ChainPlan &plan) {
            const abi::ChainTiling &t = plan.kernel->chain;
            return std::tuple((table_.sizeless_conditions >> plan.kernel->condition & 1) == 0, !t.gathers,
                              t.takes_any_size, t.size + t.value_size, -t.rows, -t.keys);
        };
        const abi::ChainTiling usual = std::ranges::min(plans, {}, rank).kernel->chain;
        std::erase_if(plans, [&](const ChainPlan &plan) {
            const abi::ChainTiling &t = plan.kernel->chain;
            return plan.splits || t.takes_any_size != usual.takes_any_size || t.keys != usual.keys ||
                   t.main_loop != usual.main_loop || t.is_specialised != usual.is_specialised;
        });
        return quickest(plans);
    }

    const Call &call_;
    const abi::KernelTable &table_;
    const abi::ChainRequest &request_;
};

} // namespace

ChainPlan choose_chain_plan(Call &call, const abi::KernelTable &table, const abi::ChainRequest &request) {
    const ChainChooser chooser(call, table, request);
    const auto [plan, source] = chooser.choose();
    if (call.wants_report())
        call.report(plan.name(), concat("the chain ", chooser.problem(), " on sm_", call.device().sm, source, "\n",
                                        plan.batches, " batches of ", plan.batch_rows, " rows, in ", plan.blocks,
                                        " blocks", plan.splits ? ", which split their keys." : "."));
    if (std::vector<Decision> *decisions = running_survey()) decisions->push_back(chooser.decision(plan));
    return plan;
}

} // namespace sylvite::runtime
