#include "compiler/inductor/folds.h"

#include "backend/algorithm/reductions.h"
#include "compiler/inductor/spelling.h"

#include <cmath>

namespace sylvite::backend {
namespace {

std::vector<Expr> operands_of_update(const Function &f) {
    return children(substitute_in_all_lets(f.update(0).values()[0]));
}

bool is_update_by_a_term(const Algorithm &algorithm, const Function &f) {
    if (f.updates().size() != 1 || f.outputs() != 1 || algorithm.is_output(f) || !is_const_one(f.update(0).predicate()))
        return false;
    const std::vector<Expr> operands = operands_of_update(f);
    return operands.size() == 2 && as_access(operands[0]) != nullptr && operands[0].as<Call>()->name == f.name();
}

/// It still calls the Funcs that an expanded term has inlined.
Expr added_term(const Function &f) {
    return operands_of_update(f)[1];
}

/// The fold that `f` is, if its update has `f` first and the term second, as Inductor's do.
std::optional<Reduction> as_fold(Algorithm &algorithm, const Function &f) {
    if (!is_update_by_a_term(algorithm, f) || f.update(0).values()[0].as<Sub>() != nullptr) return std::nullopt;
    try {
        return match_reduction(algorithm, call_at_own_args(f));
    } catch (const BuildError &) {
        return std::nullopt;
    }
}

/// A count fits 32 bits, and `any` is a maximum, so row kernels take both.
void fold_flags_as_integers(const Pipeline &pipeline, Algorithm &algorithm, const Function &f) {
    if (!is_update_by_a_term(algorithm, f) || !is_const_zero(f.values()[0])) return;
    const Expr update = substitute_in_all_lets(f.update(0).values()[0]), term = algorithm.expand(added_term(f));
    const bool is_count = update.as<Add>() != nullptr && update.type() == Int(64) && term.as<Cast>() != nullptr &&
                          term.as<Cast>()->value.type().is_bool() && f.update(0).schedule().rvars().size() == 1;
    const bool is_any = update.as<Or>() != nullptr;
    if (!is_count && !is_any) return;

    const std::vector<Var> own = Func(f).args();
    Func total(plain_name(f.name()));
    total(own) = 0;
    total(own) = folded(is_count ? Fold::sum : Fold::maximum, total(own), cast<int>(added_term(f)));
    replace_calls(pipeline, f, is_count ? cast<int64_t>(total(own)) : total(own) != 0);
}

/// Where no output spans the row, a maximum and the sum of exp(x - maximum) then take one pass.
void make_softmax_online(const Pipeline &pipeline, Algorithm &algorithm, const Function &f) {
    const auto spans_the_row = [&](const Func &output) { return output.dimensions() > f.dimensions(); };
    const std::optional<Reduction> sum = as_fold(algorithm, f);
    if (!sum || sum->fold != Fold::sum || sum->domain.size() != 1 || !is_const_zero(sum->initial) ||
        std::ranges::any_of(pipeline.outputs(), spans_the_row))
        return;
    const auto *power = sum->term.as<Call>();
    if (power == nullptr || power->name != "exp_f32") return;
    // Inductor takes a constant scale out of the maximum.
    const std::vector<Expr> scaled = children(power->args[0]);
    const bool is_scaled =
        (power->args[0].as<Mul>() != nullptr || power->args[0].as<Div>() != nullptr) && is_positive_const(scaled[1]);
    const auto *gap = (is_scaled ? scaled[0] : power->args[0]).as<Sub>();
    if (gap == nullptr || !algorithm.is_inline_reduction(gap->b)) return;
    const Function g(gap->b.as<Call>()->func);
    const std::optional<Reduction> peak = as_fold(algorithm, g);
    if (!peak || peak->fold != Fold::maximum || g.args() != f.args() || !graph_equal(gap->b, call_at_own_args(g)) ||
        !graph_equal(peak->term, gap->a) || as_const_float(peak->initial) != -INFINITY)
        return;

    const std::vector<Var> own = Func(f).args();
    Func both(plain_name(f.name()));
    // From minus infinity, a first masked key would give NaN.
    both(own) = {std::numeric_limits<float>::lowest(), 0.0F, peak->initial};
    const Expr key = !is_scaled                            ? added_term(g)
                     : power->args[0].as<Mul>() != nullptr ? added_term(g) * scaled[1]
                                                           : added_term(g) / scaled[1];
    const Expr before = both(own)[0], grown = max(before, key);
    both(own) = {grown, both(own)[1] * exp(before - grown) + exp(key - grown), max(both(own)[2], added_term(g))};
    const Expr is_all_masked = both(own)[1] == 0;
    replace_calls(pipeline, f, select(is_all_masked, std::numeric_limits<float>::quiet_NaN(), both(own)[1]));
    replace_calls(pipeline, g, both(own)[2]);
}

void fold_in_turn(const Pipeline &pipeline, Algorithm &algorithm, const Function &f) {
    const std::optional<Reduction> fold = as_fold(algorithm, f);
    // Each part would add an initial value again.
    if (!fold || fold->domain.size() < 2 || (fold->fold == Fold::sum && !is_const_zero(fold->initial))) return;

    const std::vector<ReductionVariable> &domain = fold->domain;
    const RDom inner(domain[0].min, domain[0].extent);
    Expr outer_size = 1;
    for (size_t d = 1; d < domain.size(); d++) outer_size *= domain[d].extent;
    const RDom outer(0, simplify(outer_size));
    const Var part = own_var("part");
    Bindings places = {{domain[0].var, inner.x}};
    Expr rest = part;
    for (size_t d = 1; d < domain.size(); d++) {
        places[domain[d].var] = domain[d].min + (d + 1 < domain.size() ? rest % domain[d].extent : rest);
        rest /= domain[d].extent;
    }
    const std::vector<Var> own = Func(f).args();
    std::vector<Var> with_part = own;
    with_part.push_back(part);
    std::vector<Expr> at_outer(own.begin(), own.end());
    at_outer.emplace_back(outer.x);

    Func parts(plain_name(f.name()) + "_parts"), total(plain_name(f.name()));
    parts(with_part) = f.values()[0];
    parts(with_part) = folded(fold->fold, parts(with_part), substitute(places, added_term(f)));
    parts.compute_root();
    total(own) = f.values()[0];
    total(own) = folded(fold->fold, total(own), parts(at_outer));
    replace_calls(pipeline, f, total(own));
}

} // namespace

void reshape_folds(const Pipeline &pipeline) {
    for (const auto reshape : {fold_flags_as_integers, make_softmax_online, fold_in_turn}) {
        Algorithm algorithm(pipeline, true);
        for (const Function &f : algorithm.funcs()) reshape(pipeline, algorithm, f);
    }
}

} // namespace sylvite::backend
