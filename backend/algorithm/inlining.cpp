#include "backend/algorithm/inlining.h"

#include <ranges>

namespace sylvite::backend {
namespace {

constexpr double most_reads = 64;

std::vector<Expr> exprs_of(const Definition &stage) {
    std::vector<Expr> all = stage.values();
    all.insert(all.end(), stage.args().begin(), stage.args().end());
    all.push_back(stage.predicate());
    return all;
}

Names unbounded_funcs(const Algorithm &algorithm) {
    Names unbounded;
    for (const Function &f : std::views::reverse(algorithm.funcs())) {
        Scope<Interval> scope;
        if (unbounded.contains(f.name()))
            for (const std::string &arg : f.args()) scope.push(arg, Interval::everything());
        for (const Definition &stage : stages_of(f))
            for (const Expr &e : exprs_of(stage))
                for (const auto &[name, box] : boxes_required(e, scope))
                    if (name != f.name() && !std::ranges::all_of(box.bounds, &Interval::is_bounded))
                        unbounded.insert(name);
    }
    return unbounded;
}

ExprSet accesses_of(const Function &f) {
    ExprSet found;
    const std::function<void(const Expr &)> collect = [&](const Expr &e) {
        for (const Expr &access : find_outermost(e, as_access))
            if (found.insert(access).second) std::ranges::for_each(access.as<Call>()->args, collect);
    };
    for (const Definition &stage : stages_of(f)) std::ranges::for_each(exprs_of(stage), collect);
    return found;
}

} // namespace

void limit_inlining(const Algorithm &algorithm) {
    std::optional<Names> unbounded;
    std::map<std::string, double> inlined_reads; // For one value of each pure Func that is inlined.
    for (const Function &f : algorithm.funcs()) {
        double reads = 0;
        std::map<std::string, double> saved_by_storing;
        for (const Expr &access : accesses_of(f)) {
            const auto callee = inlined_reads.find(access.as<Call>()->name);
            const bool is_inlined = callee != inlined_reads.end();
            reads += is_inlined ? callee->second : 1;
            if (is_inlined && callee->second > 1) saved_by_storing[callee->first] += callee->second - 1;
        }
        while (reads > most_reads && !saved_by_storing.empty()) {
            const auto best = saved_by_storing.extract(
                std::ranges::max_element(saved_by_storing, {}, [](const auto &entry) { return entry.second; }));
            if (!unbounded) unbounded = unbounded_funcs(algorithm);
            if (unbounded->contains(best.key())) continue;
            Func(*std::ranges::find(algorithm.funcs(), best.key(), &Function::name)).compute_root();
            inlined_reads.erase(best.key());
            reads -= best.mapped();
        }
        if (!algorithm.is_stored(f) && !f.has_update_definition()) inlined_reads[f.name()] = reads;
    }
}

} // namespace sylvite::backend
