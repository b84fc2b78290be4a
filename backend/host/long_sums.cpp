#include "backend/host/long_sums.h"

#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

void replace_update(Function f, const Expr &value) {
    Definition &update = f.update(0);
    update.values()[0] = value;
    update.predicate() = const_true();
    update.schedule().rvars().clear();
    update.schedule().splits().clear();
    update.schedule().dims() = f.definition().schedule().dims();
}

std::optional<Func> sum_in_double(Function f) {
    if (f.updates().size() != 1 || f.outputs() != 1 || f.output_types()[0] != Float(32)) return std::nullopt;
    Definition &update = f.update(0);
    const Expr value = substitute_in_all_lets(update.values()[0]), own = call_at_own_args(f);
    const auto *addition = value.as<Add>();
    if (addition == nullptr || update.schedule().rvars().empty() || !update.specializations().empty() ||
        !std::ranges::equal(update.args(), own.as<Call>()->args, [](Expr a, Expr b) { return equal(a, b); }))
        return std::nullopt;
    const bool own_first = graph_equal(addition->a, own);
    const Expr total = own_first ? addition->a : addition->b, term = own_first ? addition->b : addition->a;
    const auto is_own_call = [&](const Expr &e) { return as_access(e) != nullptr && e.as<Call>()->name == f.name(); };
    if (!graph_equal(total, own) || contains(term, is_own_call)) return std::nullopt;

    // The update is copied whole, so that it keeps its domain and its predicate.
    const std::vector<Var> vars = Func(f).args();
    Func wide(f.name() + "_in_double");
    wide(vars) = make_zero(Float(64));
    wide(vars) += make_one(Float(64));
    Definition &wide_update = wide.function().update(0);
    const Expr wide_total = wide_update.values()[0].as<Add>()->a;
    wide_update = update.get_copy();
    wide_update.schedule().touched() = true; // Halide would warn that it has no schedule.
    wide_update.values()[0] = wide_total + cast<double>(common_subexpression_elimination(term));

    replace_update(f, cast<float>(cast<double>(total) + wide(vars)));
    return wide;
}

} // namespace sylvite::backend
