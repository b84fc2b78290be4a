#include "backend/host/cpu_variant.h"

#include "backend/algorithm/inlining.h"
#include "backend/algorithm/reductions.h"
#include "backend/algorithm/streaming.h"
#include "backend/host/cpu_chains.h"
#include "backend/host/cpu_loops.h"
#include "backend/host/cpu_products.h"
#include "backend/host/keep_nans.h"
#include "backend/host/long_sums.h"

namespace sylvite::backend {
namespace {

void demote_gpu_loops(Definition stage) {
    bool has_parallel = false;
    std::vector<Dim> &loops = stage.schedule().dims();
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        loop->device_api = DeviceAPI::None;
        if (!is_gpu(loop->for_type)) continue;
        const bool parallel = loop->for_type == ForType::GPUBlock && loop->is_pure() && !has_parallel;
        loop->for_type = parallel ? ForType::Parallel : ForType::Serial;
        has_parallel |= parallel;
    }
    for (const Specialization &specialization : stage.specializations()) demote_gpu_loops(specialization.definition);
}

/// Halide makes a loop's end of `r <= last` by adding 1, so a `last` of INT32_MAX would leave no terms.
void clamp_where_bounds(Definition update) {
    Scope<Interval> domain;
    for (const ReductionVariable &r : update.schedule().rvars()) domain.push(r.var, {r.min, r.min + r.extent - 1});
    std::vector<Expr> clauses = conjuncts_of(update.predicate());
    for (Expr &clause : clauses) {
        if (clause.as<LT>() == nullptr && clause.as<LE>() == nullptr) continue;
        std::vector<Expr> sides = children(clause);
        const size_t counter = expr_uses_vars(sides[0], domain) ? 0 : 1;
        Expr &bound = sides[1 - counter];
        const Interval reach = bounds_of_expr_in_scope(sides[counter], domain);
        if (bound.type() != Int(32) || !expr_uses_vars(sides[counter], domain) || expr_uses_vars(bound, domain) ||
            has_access(sides[counter]) || !reach.is_bounded())
            continue;
        bound = clamp(bound, reach.min - 1, reach.max + 1);
        clause = clause.as<LT>() != nullptr ? sides[0] < sides[1] : sides[0] <= sides[1];
    }
    update.predicate() = all_of(clauses);
}

void parallelise_outermost(Stage stage, const Definition &definition) {
    const std::vector<Dim> &loops = definition.schedule().dims();
    for (size_t i = loops.size() - 1, taken = 0; i-- > 0 && taken < 2;) {
        if (loops[i].dim_type != DimType::PureVar) break;
        stage.parallel(Var(loops[i].var));
        taken++;
    }
}

bool is_fold_of_one_dimension(Algorithm &algorithm, const Function &f) {
    if (f.outputs() != 1 || f.output_types()[0].bits() != 32) return false;
    try {
        const std::vector<ReductionVariable> domain =
            match_reduction(algorithm, call_at_own_args(f), Where::allowed).domain;
        const Definition &update = f.update(0);
        return domain.size() == 1 && !is_const(domain[0].extent) &&
               prove_associativity(f.name(), update.args(), update.values()).commutative();
    } catch (const BuildError &) {
        return false;
    }
}

/// An output that is contiguous along its second dimension, as are its inputs, has its vectors along that.
void schedule_stored(Algorithm &algorithm, const Function &function, const Expr &unit_strides, bool may_interleave) {
    Func f(function);
    const std::vector<Var> vars = f.args();
    if (unit_strides.defined() && algorithm.is_output(function) && function.outputs() == 1 && vars.size() > 1) {
        const OutputImageParam out = f.output_buffer();
        const Expr value = algorithm.expand(function.values()[0]);
        const auto is_exp = [](const Expr &e) { return e.as<Call>() != nullptr && e.as<Call>()->name == "exp_f32"; };
        const bool interleaves = may_interleave && contains(value, is_exp);
        const Expr is_transposed =
            out.dim(1).stride() == 1 && out.dim(1).extent() >= cpu_lanes && is_contiguous_along(value, vars[1].name());
        std::vector<Var> exchanged = vars;
        std::swap(exchanged[0], exchanged[1]);
        const Stage transposed = f.specialize(is_transposed).reorder(vars[1], vars[0]);
        if (interleaves) {
            interleave_long_rows(transposed, exchanged, out.dim(1).extent(), const_true());
            interleave_long_rows(f, vars, out.dim(0).extent(), unit_strides);
        }
        schedule_pointwise(transposed, exchanged);
    }
    schedule_pointwise(f, vars);
    if (unit_strides.defined() && !vars.empty()) f.specialize(unit_strides);
}

void schedule_reduction(Algorithm &algorithm, const Function &function) {
    Func f(function);
    f.compute_root();
    // A Func that the user computes within this one may need the loops that would move.
    const auto is_within = [&](const Function &other) {
        const LoopLevel level = locked(other.schedule().compute_level());
        return !level.is_inlined() && !level.is_root() && level.func() == function.name();
    };
    const bool adds_in_double = std::ranges::none_of(algorithm.funcs(), is_within);
    if (is_fold_of_one_dimension(algorithm, function)) {
        const bool may_choose = adds_in_double && function.dimensions() > 0 &&
                                is_known_to_host(function.update(0).schedule().rvars()[0].extent);
        if (may_choose)
            return schedule_fold(function, match_reduction(algorithm, call_at_own_args(function), Where::allowed).term);
        vectorise_along_fold(function, adds_in_double);
    } else if (adds_in_double) {
        sum_in_double(function);
    }
    for (int i = 0; i < f.num_update_definitions(); i++) {
        if (!function.update(i).schedule().touched()) f.update(i).unscheduled();
        parallelise_outermost(f.update(i), function.update(i));
    }
}

} // namespace

void schedule_for_cpu(Pipeline &pipeline, const Directives &directives, const Expr &unit_strides) {
    Algorithm algorithm(pipeline, true);
    std::ranges::for_each(algorithm.funcs(), limit_erf_arguments);
    const bool is_hand_scheduled = std::ranges::any_of(algorithm.funcs(), has_loop_schedule);
    if (!is_hand_scheduled) limit_inlining(algorithm);
    Names sums;
    for (const TensorCoreDirective &directive : directives.tensor_cores) {
        sums.insert(directive.func.name());
        sums.merge(algorithm.reductions_within(directive.func));
    }
    for (const RowDirective &directive : directives.row_kernels)
        for (const Function &output : directive.outputs) Func(output).compute_root();
    Names in_chains, chain_outputs;
    for (const ChainDirective &directive : directives.chains) {
        if (!chain_outputs.insert(directive.outputs[0].name()).second) continue;
        for (const Function &output : directive.outputs) Func(output).compute_root();
        in_chains.merge(schedule_cpu_chain(algorithm, directive.outputs));
    }
    for (Function f : algorithm.funcs()) {
        std::ranges::for_each(stages_of(f), demote_gpu_loops);
        if (sums.contains(f.name())) std::ranges::for_each(f.updates(), clamp_where_bounds);
        if (f.schedule().memory_type() != MemoryType::Heap) f.schedule().memory_type() = MemoryType::Auto;
        const bool follows_its_consumer =
            is_hand_scheduled && !sums.contains(f.name()) && !algorithm.is_output(f) && !is_computed_at_root(f);
        if (f.has_extern_definition() || has_loop_schedule(f) || follows_its_consumer || in_chains.contains(f.name()))
            continue;
        if (f.has_update_definition()) {
            if (!sums.contains(f.name()) || !schedule_cpu_product(algorithm, f)) schedule_reduction(algorithm, f);
        } else if (algorithm.is_stored(f)) {
            // Beside a product, an epilogue takes too little time to be worth more code.
            schedule_stored(algorithm, f, unit_strides, sums.empty() && in_chains.empty());
        }
    }
    add_keep_nans_pass(pipeline);
}

} // namespace sylvite::backend
