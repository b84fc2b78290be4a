#include "compiler/inductor/leftovers.h"

#include <cmath>

namespace sylvite::backend {
namespace {

/// PyTorch leaves it open which of two writes to one place wins, and in what order sums arrive.
void schedule_scatter(const Function &f) {
    Stage stage = Func(f).update();
    const bool adds = contains(f.update(0).values()[0], [&](const Expr &e) {
        return as_access(e) != nullptr && e.as<Call>()->name == f.name();
    });
    adds ? stage.atomic(true) : stage.allow_race_conditions();
    const std::vector<ReductionVariable> domain = f.update(0).schedule().rvars();
    RVar all(domain[0].var);
    for (size_t d = 1; d < domain.size(); d++) {
        const auto fused = own_var<RVar>(concat("fused_", d));
        stage.fuse(all, RVar(domain[d].var), fused);
        all = fused;
    }
    stage.gpu_tile(all, own_var<RVar>("block"), own_var<RVar>("thread"), 256, TailStrategy::GuardWithIf);
}

void share_out_fold(const Function &f, const Estimates &estimates) {
    constexpr int64_t rows_to_fill_a_gpu = 1 << 16, least_terms = 128;
    const Definition &update = f.update(0);
    const ReductionVariable r = update.schedule().rvars()[0];
    int64_t rows = 1;
    for (const Range &range : estimates.region_of(f).value_or(Region())) rows *= as_const_int(range.extent).value_or(1);
    const int64_t terms = estimates.value_of(r.extent).value_or(0);
    if (rows >= rows_to_fill_a_gpu || terms < least_terms ||
        !prove_associativity(f.name(), update.args(), update.values()).commutative())
        return;
    const auto turn = own_var<RVar>("turn"), lane = own_var<RVar>("lane");
    const Var part = own_var("part");
    const auto lanes = static_cast<int>(std::max(std::sqrt(static_cast<double>(terms)) / 32, 1.0)) * 32;
    Func parts = Func(f).update().split(RVar(r.var), turn, lane, lanes, TailStrategy::GuardWithIf).rfactor(lane, part);
    parts.compute_root();
    // Neighbouring threads then read neighbouring terms.
    std::vector<VarOrRVar> order = {part};
    for (const Var &var : Func(f).args()) order.emplace_back(var);
    parts.update().reorder(order);
}

} // namespace

void schedule_leftover(const Function &f, const Estimates &estimates) {
    if (f.updates().size() != 1 || f.update(0).schedule().rvars().empty()) return;
    if (is_undef(f.values()[0])) {
        schedule_scatter(f);
    } else if (std::ranges::all_of(f.update(0).args(), [](const Expr &e) {
                   return e.as<Variable>() != nullptr && !e.as<Variable>()->reduction_domain.defined();
               })) {
        share_out_fold(f, estimates);
    }
}

} // namespace sylvite::backend
