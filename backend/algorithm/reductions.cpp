#include "backend/algorithm/reductions.h"

namespace sylvite::backend {

Expr folded(Fold fold, const Expr &earlier, const Expr &more) {
    if (fold == Fold::maximum) return Max::make(earlier, more);
    if (fold == Fold::minimum) return Min::make(earlier, more);
    return is_const_zero(earlier) ? more : Add::make(earlier, more);
}

std::vector<ReductionVariable> expanded_domain(Algorithm &algorithm, const Definition &update) {
    std::vector<ReductionVariable> domain;
    for (const ReductionVariable &var : update.schedule().rvars())
        domain.push_back({var.var, simplify(algorithm.expand(var.min)), algorithm.expand(var.extent)});
    return domain;
}

std::vector<ReductionVariable> domain_of_update(Algorithm &algorithm, const Function &f, Where where) {
    const std::string name = plain_name(f.name());
    require(f.updates().size() == 1, "`", name, "` has ", f.updates().size(),
            " update definitions; write it with one, and put what follows in another Func");

    const Definition &update = f.update(0);
    for (size_t d = 0; d < f.args().size(); d++) {
        const auto *var = update.args()[d].as<Variable>();
        require(var != nullptr && var->name == f.args()[d], "`", name, "` is updated at ", quoted(update.args()[d]),
                "; update it at its pure variable `", plain_name(f.args()[d]), "`");
    }
    require(where == Where::allowed || is_const_one(simplify(update.predicate())), "the RDom of `", name,
            "` has the condition ", quoted(update.predicate()), "; remove the where() clause");
    std::vector<ReductionVariable> domain = expanded_domain(algorithm, update);
    require(!domain.empty(), "the update of `", name, "` has no RDom");
    return domain;
}

Reduction match_reduction(Algorithm &algorithm, const Expr &call, Where where) {
    const auto *access = call.as<Call>();
    Reduction reduction;
    const Function f = reduction.func = Function(access->func);
    const std::string name = plain_name(f.name());
    reduction.domain = domain_of_update(algorithm, f, where);

    const auto is_own_call = [&](const Expr &e) { return as_access(e) != nullptr && e.as<Call>()->name == f.name(); };
    const auto is_self = [&](const Expr &e) { return graph_equal(e, call); };
    const auto take = [&](const auto *op, Fold fold) {
        if (op == nullptr || !(is_self(op->a) || is_self(op->b))) return;
        reduction.fold = fold;
        reduction.term = is_self(op->a) ? op->b : op->a;
    };
    const Expr value = relaxed(algorithm.expand(access, f.update(0)));
    take(value.as<Add>(), Fold::sum);
    take(value.as<Max>(), Fold::maximum);
    take(value.as<Min>(), Fold::minimum);
    if (const auto *op = value.as<Sub>(); op != nullptr && is_self(op->a))
        reduction.term = Mul::make(op->b, make_const(op->type, -1));
    require(reduction.term.defined() && !contains(reduction.term, is_own_call), "the update of `", name, "` is ",
            quoted(value), "; write it as `", name, " += term`, or as the max or min of `", name, "` and a term");
    reduction.initial = algorithm.expand(access, f.definition());
    Bindings coordinates;
    for (size_t d = 0; d < access->args.size(); d++) coordinates[f.args()[d]] = algorithm.expand(access->args[d]);
    reduction.condition = algorithm.bind(algorithm.expand(f.update(0).predicate()), coordinates);
    return reduction;
}

int unrolling_of_fold(Algorithm &algorithm, const Expr &e) {
    if (!algorithm.is_inline_reduction(e)) return 0;
    const Function f(e.as<Call>()->func);
    const StageSchedule &schedule = f.update(0).schedule();
    const auto is_unrolled = [](const Dim &loop) { return loop.is_rvar() && loop.for_type == ForType::Unrolled; };
    if (f.outputs() != 1 || schedule.rvars().size() != 1 || std::ranges::none_of(schedule.dims(), is_unrolled))
        return 0;
    const ReductionVariable &r = schedule.rvars()[0];
    const std::vector<Expr> loads = find_outermost(algorithm.expand(f.update(0).values()[0]), [&](const Expr &node) {
        return as_access(node) != nullptr && uses(node, {r.var});
    });
    Names within = algorithm.reductions_within(f);
    within.erase(f.name());
    if (ExprSet(loads.begin(), loads.end()).size() != 1 || !within.empty()) return 0;
    const Expr factor = schedule.splits().empty() ? r.extent : schedule.splits().back().factor;
    return static_cast<int>(as_const_int(simplify(factor)).value_or(0));
}

} // namespace sylvite::backend
