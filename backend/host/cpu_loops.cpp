#include "backend/host/cpu_loops.h"

#include "backend/host/long_sums.h"

namespace sylvite::backend {
namespace {

constexpr int elements_in_a_task = 4096;

void parallelise_beyond(Stage stage, const std::vector<Var> &vars, const Var &outer) {
    stage.parallel(outer);
    if (vars.size() > 1) stage.parallel(vars.back());
}

} // namespace

Func copy_of(const Function &f, const std::string &suffix) {
    return with_domain_of(f, suffix, f.values()[0], [&](const Expr &total) {
        return substitute(call_at_own_args(f), total, f.update(0).values()[0]);
    });
}

void schedule_pointwise(Stage stage, const std::vector<Var> &vars, int lanes) {
    if (vars.empty()) return;
    const Var lane = own_var("lane"), task = own_var("task"), within = own_var("within");
    if (vars.size() == 1) {
        stage.split(vars[0], task, within, elements_in_a_task, guarded)
            .split(within, within, lane, lanes, guarded)
            .parallel(task);
    } else {
        stage.split(vars[0], vars[0], lane, lanes, guarded).parallel(vars[1]);
        if (vars.size() > 2) stage.parallel(vars.back());
    }
    stage.vectorize(lane);
}

void interleave_long_rows(Stage stage, const std::vector<Var> &vars, const Expr &length, const Expr &condition) {
    constexpr int lanes = 4 * cpu_lanes;
    schedule_pointwise(stage.specialize(simplify(condition && (length % lanes == 0 || length >= 32 * lanes))), vars,
                       lanes);
}

Expr is_contiguous_along(const Expr &term, const std::string &variable) {
    Expr all = const_true();
    for (const Expr &access : find_outermost(term, as_access)) {
        const Call *call = as_access(access);
        for (size_t d = 0; call->param.defined() && d < call->args.size(); d++) {
            const auto *coordinate = call->args[d].as<Variable>();
            if (coordinate != nullptr && coordinate->name == variable)
                all = all && Variable::make(Int(32), concat(call->name, ".stride.", d), call->param) == 1;
        }
    }
    return simplify(all);
}

void vectorise_along_fold(Function function, bool adds_in_double) {
    // Two vectors hide each other's latency.
    constexpr int lanes = 2 * cpu_lanes, terms_in_a_float = 128;
    Func f(function);
    const ReductionVariable domain = function.update(0).schedule().rvars()[0];
    const auto piece = own_var<RVar>("piece"), step = own_var<RVar>("step"), lane = own_var<RVar>("lane");
    const Var of_lane = own_var("of_lane"), of_piece = own_var("of_piece");
    // Pieces are equal, since the last would loop over its whole length however few terms it had.
    const Expr steps = max(domain.extent - 1, 0) / lanes + 1, pieces = (steps - 1) / terms_in_a_float + 1;
    f.update()
        .split(RVar(domain.var), piece, step, ((steps - 1) / pieces + 1) * lanes, guarded)
        .split(step, step, lane, lanes, guarded);
    Func partial = f.update().rfactor({{lane, of_lane}, {piece, of_piece}});
    // Lanes with no term hold the identity. Without the guard against them, they fold as vectors too.
    function.update(0).predicate() = const_true();
    const auto quarter = own_var<RVar>("quarter");
    Func quarters = f.update().split(lane, quarter, lane, lanes / 4).rfactor({{lane, of_lane}, {piece, of_piece}});
    Func total = adds_in_double ? sum_in_double(function).value_or(f) : f;
    total.update().unroll(lane);
    std::vector<Var> storage = f.args();
    storage.insert(storage.begin(), {of_lane, of_piece});
    partial.compute_at(total, piece).reorder_storage(storage).reorder(of_lane, of_piece).vectorize(of_lane);
    partial.update().reorder(of_lane, step, of_piece).vectorize(of_lane);
    quarters.compute_at(total, piece).reorder_storage(storage).reorder(of_lane, of_piece).vectorize(of_lane);
    quarters.update().reorder(of_lane, quarter, of_piece).vectorize(of_lane).unroll(quarter);
    // Otherwise each row would allocate them.
    partial.store_in(MemoryType::Stack);
    quarters.store_in(MemoryType::Stack);
}

Expr folds_along(const Expr &term, const ReductionVariable &domain) {
    constexpr int least_length = 4 * cpu_lanes; // A shorter row spends its time on folding the lanes.
    return domain.extent >= least_length && is_contiguous_along(term, domain.var);
}

void schedule_fold(Function function, const Expr &term) {
    constexpr int neighbours = 64 * cpu_lanes; // Enough lines of the cache for the prefetcher to follow.
    Func f(function);
    const std::vector<Var> vars = f.args();
    const ReductionVariable domain = function.update(0).schedule().rvars()[0];
    Func along = copy_of(function, "_along"), across = copy_of(function, "_across");
    vectorise_along_fold(along.function(), true);
    replace_update(function, across(vars));
    Stage by_rows = f.update().specialize(folds_along(term, domain));
    function.update(0).specializations().back().definition.values()[0] = along(vars);
    const Var group = own_var("group"), in_group = own_var("in_group");
    by_rows.split(vars[0], group, in_group, max(elements_in_a_task / max(domain.extent, 1), 1), guarded);
    parallelise_beyond(by_rows, vars, group);

    f.update().split(vars[0], group, in_group, neighbours, guarded).vectorize(in_group, cpu_lanes, guarded);
    parallelise_beyond(f.update(), vars, group);
    Func running = sum_in_double(across.function()).value_or(across);
    across.compute_at(f, group).vectorize(vars[0], cpu_lanes, guarded);
    if (running.name() != across.name()) {
        running.compute_at(f, group).vectorize(vars[0], cpu_lanes, guarded);
        across.update().vectorize(vars[0], cpu_lanes, guarded);
    }
    running.update().reorder(vars[0], RVar(domain.var)).vectorize(vars[0], cpu_lanes, guarded);
    const Expr has_neighbours = is_contiguous_along(term, vars[0].name());
    if (!is_const(has_neighbours)) running.update().specialize(has_neighbours);
}

} // namespace sylvite::backend
