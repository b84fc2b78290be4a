#include "backend/host/cpu_chains.h"

#include "backend/algorithm/builtins.h"
#include "backend/host/cpu_loops.h"

namespace sylvite::backend {
namespace {

/// Gives false if the Func folds no scores.
bool schedule_fold_of_scores(Algorithm &algorithm, Function function, Names &scheduled) {
    Definition &update = function.update(0);
    if (update.schedule().rvars().size() != 1) return false;
    const std::string key = update.schedule().rvars()[0].var;
    const Expr value = algorithm.expand(update.values()[0]);
    const std::vector<Expr> scores =
        find_outermost(value, [&](const Expr &e) { return algorithm.is_inline_reduction(e) && uses(e, {key}); });
    if (scores.empty()) return false;

    Func f(function);
    std::vector<VarOrRVar> loops;
    for (const Var &var : f.args())
        if (!uses(scores[0], {var.name()})) loops.emplace_back(var);
    const std::vector<VarOrRVar> columns = loops;
    loops.emplace_back(RVar(key));
    for (const Var &var : f.args())
        if (uses(scores[0], {var.name()})) loops.emplace_back(var);
    f.compute_root().update().reorder(loops);
    if (!columns.empty()) f.update().vectorize(columns[0], cpu_lanes, guarded);
    for (size_t i = columns.size() + 1; i < loops.size(); i++) f.update().parallel(loops[i]);

    ExprMap<Expr> copies;
    for (const Expr &score : scores) {
        const auto *call = score.as<Call>();
        Func own = copy_of(Function(call->func), concat("_for_", function.name(), "_", copies.size()));
        own.compute_at(f, RVar(key));
        vectorise_along_fold(own.function(), false);
        copies[score] = own(call->args);
        scheduled.insert(call->name);
    }
    update.values()[0] = common_subexpression_elimination(ExpandBuiltins().mutate(algorithm.replace(value, copies)));
    return true;
}

} // namespace

Names schedule_cpu_chain(Algorithm &algorithm, const std::vector<Function> &outputs) {
    Names reductions, scheduled;
    for (const Function &output : outputs) {
        reductions.merge(algorithm.reductions_within(output));
        if (output.has_update_definition()) reductions.insert(output.name());
    }
    for (const Function &f : algorithm.funcs())
        if (reductions.contains(f.name()) && schedule_fold_of_scores(algorithm, f, scheduled))
            scheduled.insert(f.name());
    return scheduled;
}

} // namespace sylvite::backend
