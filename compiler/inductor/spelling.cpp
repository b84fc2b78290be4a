#include "compiler/inductor/spelling.h"

#include "backend/algorithm/builtins.h"
#include "backend/algorithm/streaming.h"
#include "backend/routes/rows/gathered_lines.h"
#include "compiler/autoscheduler/estimates.h"

namespace sylvite::backend {
namespace {

/// Applies `rewrite` to each node, the innermost first.
class Rewriter : public IRGraphMutator {
public:
    explicit Rewriter(std::function<Expr(const Expr &)> rewrite) : rewrite_(std::move(rewrite)) {}

    using IRGraphMutator::mutate;
    Expr mutate(const Expr &e) override {
        if (!e.defined()) return e;
        if (const auto known = done_.find(e); known != done_.end()) return known->second;
        return done_[e] = rewrite_(IRGraphMutator::mutate(e));
    }

private:
    std::function<Expr(const Expr &)> rewrite_;
    std::map<Expr, Expr, ExprCompare> done_;
};

void rewrite_definitions(const Pipeline &pipeline, const std::function<Expr(const Expr &)> &rewrite) {
    struct WithoutLets : IRMutator {
        std::function<Expr(const Expr &)> rewrite;
        using IRMutator::mutate;
        Expr mutate(const Expr &e) override {
            if (!e.defined()) return e;
            const Expr before = substitute_in_all_lets(e), after = Rewriter(rewrite).mutate(before);
            return after.same_as(before) ? e : common_subexpression_elimination(after);
        }
    } mutator;
    mutator.rewrite = rewrite;
    const Algorithm algorithm(pipeline, true);
    for (Function f : algorithm.funcs()) f.mutate(&mutator);
}

Expr as_extreme(const Expr &e) {
    const auto *choice = e.as<Select>();
    if (choice == nullptr || !e.type().is_float()) return e;
    const Expr &a = choice->true_value, &b = choice->false_value;
    if (graph_equal(choice->condition, substitute_in_all_lets((a > b) | is_nan(a)))) return Max::make(a, b);
    if (graph_equal(choice->condition, substitute_in_all_lets((a < b) | is_nan(a)))) return Min::make(a, b);
    return e;
}

/// The GPU's own is quicker than this polynomial, closer, and right for infinities and NaN.
Expr as_exp(const Expr &e) {
    static const Expr pattern = substitute_in_all_lets(fast_exp(variable("x", Float(32))));
    Expr argument;
    return matches_pattern(pattern, e, argument) ? exp(argument) : e;
}

/// Inductor compares 32-bit coordinates with 64-bit constants, which Halide's solver can't see through.
Expr in_32_bits(const Expr &e) {
    if (e.type() != Int(64)) return e;
    if (const auto *widened = e.as<Cast>(); widened != nullptr && widened->value.type() == Int(32))
        return widened->value;
    const std::optional<int64_t> value = as_const_int(e);
    return value && Int(32).can_represent(*value) ? make_const(Int(32), *value) : e;
}

Expr narrow_comparison(const Expr &e) {
    const std::vector<Expr> sides = e.type().is_bool() ? children(e) : std::vector<Expr>();
    if (sides.size() != 2 || sides[0].type() != Int(64)) return e;
    const Expr a = in_32_bits(sides[0]), b = in_32_bits(sides[1]);
    if (a.type() != Int(32) || b.type() != Int(32)) return e;
    return e.as<LT>() ? a < b : e.as<LE>() ? a <= b : e.as<GT>() ? a > b : e.as<GE>() ? a >= b : e;
}

/// Each of `f`'s variables that `mask` tests, held to where it is true. Nothing, unless that is a box.
std::optional<Bindings> held_inside(const Function &f, const Expr &mask, const Estimates &estimates) {
    const Names variables(f.args().begin(), f.args().end());
    std::map<std::string, Interval> box;
    for (const Expr &clause : conjuncts_of(simplify(Rewriter(narrow_comparison).mutate(mask)))) {
        if (is_const_one(clause)) continue;
        const auto name = std::ranges::find_if(variables, [&](const std::string &v) { return uses(clause, {v}); });
        Names others = variables;
        if (name == variables.end() || has_access(clause) || (others.erase(*name) > 0 && uses(clause, others)))
            return std::nullopt;
        const Interval inner = solve_for_inner_interval(clause, *name), outer = solve_for_outer_interval(clause, *name);
        if (inner.is_empty() || !equal(inner.min, outer.min) || !equal(inner.max, outer.max)) return std::nullopt;
        box[*name] = Interval::make_intersection(box[*name], inner);
    }
    Bindings held;
    for (const auto &[name, range] : box) {
        const Expr first = range.has_lower_bound() ? simplify(range.min) : 0;
        const Expr last = range.has_upper_bound() ? simplify(range.max) : INT32_MAX - 1;
        // An empty box has no place to read instead. A size that may turn out to be 0 has the estimate 1.
        if (estimates.value_of(last - first).value_or(-1) < (is_const(first) && is_const(last) ? 0 : 1))
            return std::nullopt;
        held[name] = masked_index(variable(name), first, last);
    }
    return held;
}

/// Inductor writes one as an update over an RDom of one point, whose where() is the mask. What lies outside the mask
/// may lie outside the allocation, whatever sizes the buffer is said to have.
void unmask_load(const Pipeline &pipeline, Algorithm &algorithm, const Estimates &estimates, const Function &f) {
    if (f.updates().size() != 1 || f.outputs() != 1 || algorithm.is_output(f)) return;
    const Definition &update = f.update(0);
    const std::vector<ReductionVariable> &domain = update.schedule().rvars();
    const auto *sum = update.values()[0].as<Add>();
    if (domain.size() != 1 || !is_const_one(domain[0].extent) || is_const_one(update.predicate()) || sum == nullptr ||
        !uses(sum->b, {domain[0].var}) || uses(sum->a, {domain[0].var}))
        return;
    if (const std::optional<Bindings> held = held_inside(f, algorithm.expand(update.predicate()), estimates))
        replace_calls(pipeline, f, select(update.predicate(), substitute(*held, sum->a), f.values()[0]));
}

} // namespace

void replace_calls(const Pipeline &pipeline, const Function &f, const Expr &value) {
    Func replacement(plain_name(f.name()));
    replacement(Func(f).args()) = value;
    const Algorithm algorithm(pipeline, true);
    for (Function caller : algorithm.funcs())
        if (!caller.same_as(f)) caller.substitute_calls(f, replacement.function());
}

void respell(const Pipeline &pipeline) {
    rewrite_definitions(pipeline, [](const Expr &e) { return as_exp(as_extreme(e)); });
    Algorithm algorithm(pipeline, true);
    const Estimates estimates(algorithm);
    for (const Function &f : algorithm.funcs()) unmask_load(pipeline, algorithm, estimates, f);
}

} // namespace sylvite::backend
