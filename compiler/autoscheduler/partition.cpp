#include "compiler/autoscheduler/partition.h"

#include "backend/algorithm/buffers.h"
#include "backend/algorithm/inlining.h"
#include "backend/routes/contraction/neighbours.h"
#include "compiler/autoscheduler/fuse_contractions.h"
#include "compiler/autoscheduler/fuse_rows.h"

namespace sylvite::backend {
namespace {

constexpr size_t most_taps = 2, most_gathers = 3;

/// The Funcs that some definition of `f` reads at many coordinates.
std::vector<Function> stencil_inputs(const Function &f) {
    std::vector<Function> found;
    for (const Definition &stage : stages_of(f)) {
        std::map<std::string, ExprSet> taps;
        const std::function<void(const Expr &)> collect = [&](const Expr &e) {
            for (const Expr &access : find_outermost(e, as_access)) {
                const auto *call = access.as<Call>();
                std::ranges::for_each(call->args, collect);
                if (!call->func.defined() || call->value_index != 0) continue;
                // A product's epilogue takes its columns' neighbours in a pair or a head.
                const auto is_nearby = [&](const Expr &coordinate) {
                    return as_nearby_column(coordinate, f.args()[0], 0, 0).has_value();
                };
                if (f.dimensions() > 0 && std::ranges::any_of(call->args, is_nearby)) continue;
                if (taps[call->name].insert(access).second && taps[call->name].size() == most_taps + 1)
                    found.emplace_back(call->func);
            }
        };
        std::ranges::for_each(stage.values(), collect);
    }
    return found;
}

/// Stencils are stored first of all, since inlining a chain of them takes exponential time.
void set_stencils_aside(Algorithm &algorithm, Reasons &reasons) {
    for (const Function &f : algorithm.funcs()) {
        for (const Function &input : stencil_inputs(f)) {
            if (input.same_as(f)) continue;
            reasons.emplace(f.name(), concat("it is a stencil over `", plain_name(input.name()), "`"));
            store(f);
            if (input.is_wrapper() == nullptr) store(input);
        }
    }
}

/// A resampler has few taps in each of its Funcs. Inlined, they are more than a row kernel has registers for.
void set_resamplers_aside(Algorithm &algorithm, Reasons &reasons) {
    for (const Function &f : algorithm.funcs()) {
        if (!algorithm.is_stored(f) || f.has_update_definition() || f.dimensions() == 0 || reasons.contains(f.name()) ||
            !algorithm.reductions_within(f).empty())
            continue;
        const Names variables(f.args().begin(), f.args().end());
        std::map<std::string, size_t> gathers;
        for (const Expr &access : find_outermost(algorithm.expand(f.values()[0]), as_access)) {
            const std::string &source = access.as<Call>()->name;
            if (uses(access, {f.args()[0]}) && !as_linear_access(access, variables) && ++gathers[source] > most_gathers)
                reasons.emplace(f.name(), concat("it resamples `", plain_name(source), "`"));
        }
    }
}

} // namespace

Partition partition(Algorithm &algorithm, const Estimates &estimates) {
    Reasons reasons;
    for (const Function &f : algorithm.funcs()) {
        require(!f.has_extern_definition(), "`", plain_name(f.name()),
                "` is an extern stage, which Sylvite can't run on the GPU");
        require(!has_loop_schedule(f), "`", plain_name(f.name()),
                "` has a schedule already; put that under "
                "`if (!using_autoscheduler())`");
    }
    set_stencils_aside(algorithm, reasons);
    limit_inlining(algorithm);
    set_resamplers_aside(algorithm, reasons);

    Partition result;
    result.chains = fuse_chains(algorithm, estimates, result.notes);
    // While the other searches run, a chain's Funcs count as set aside.
    for (const std::string &name : result.chains.computed) reasons[name] = "it is in a chain";
    result.contractions = fuse_contractions(algorithm, reasons, result.notes);
    result.row_kernels = fuse_rows(algorithm, estimates, result.contractions, result.chains.computed, reasons);
    for (const std::string &name : result.chains.computed) reasons.erase(name);
    for (const Function &f : algorithm.funcs())
        if (reasons.contains(f.name())) result.leftovers.push_back({f, reasons.at(f.name())});
    return result;
}

} // namespace sylvite::backend
