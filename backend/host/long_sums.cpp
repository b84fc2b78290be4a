#include "backend/host/long_sums.h"

#include "backend/algorithm/algorithm.h"

namespace sylvite::backend {

Func with_domain_of(const Function &f, const std::string &suffix, const Expr &initial,
                    const std::function<Expr(const Expr &)> &next) {
    const std::vector<Var> vars = Func(f).args();
    Func fold(own_name(f.name() + suffix));
    fold(vars) = initial;
    fold(vars) += make_one(initial.type());
    Definition &update = fold.function().update(0);
    const Expr total = update.values()[0].as<Add>()->a;
    // The update is copied whole, so that it keeps its domain and its predicate.
    update = f.update(0).get_copy();
    update.schedule().touched() = true; // Halide would warn that it has no schedule.
    update.values()[0] = next(total);
    return fold;
}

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

    Func wide = with_domain_of(f, "_in_double", make_zero(Float(64)), [&](const Expr &wide_total) {
        return wide_total + cast<double>(common_subexpression_elimination(term));
    });
    replace_update(f, cast<float>(cast<double>(total) + wide(Func(f).args())));
    return wide;
}

} // namespace sylvite::backend
