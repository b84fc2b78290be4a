#include "compiler/autoscheduler/partition.h"

#include "compiler/autoscheduler/fuse_contractions.h"
#include "compiler/autoscheduler/fuse_rows.h"

namespace sylvite::backend {
namespace {

constexpr size_t most_taps = 2;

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

    Partition result;
    result.contractions = fuse_contractions(algorithm, reasons);
    result.row_kernels = fuse_rows(algorithm, estimates, result.contractions, reasons);
    for (const Function &f : algorithm.funcs())
        if (reasons.contains(f.name())) result.leftovers.push_back({f, reasons.at(f.name())});
    return result;
}

} // namespace sylvite::backend
