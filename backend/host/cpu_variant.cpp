#include "backend/host/cpu_variant.h"

#include "backend/host/keep_nans.h"
#include "backend/host/long_sums.h"
#include "backend/algorithm/reductions.h"

namespace sylvite::backend {
namespace {

constexpr int lanes = 8;
// How many terms are added as floats, before their total joins a double.
constexpr int fold_piece = 128 * lanes, product_piece = 4096;
constexpr TailStrategy guarded = TailStrategy::GuardWithIf;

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

/// Threads take the outer dimensions, or pieces of the only one.
void schedule_pointwise(Stage stage, const std::vector<Var> &vars, const Expr &unit_strides) {
    if (vars.empty()) return;
    const Var lane = own_var("lane"), task = own_var("task"), within = own_var("within");
    if (vars.size() == 1) {
        stage.split(vars[0], task, within, 4096, guarded).split(within, within, lane, lanes, guarded).parallel(task);
    } else {
        stage.split(vars[0], vars[0], lane, lanes, guarded).parallel(vars[1]);
        if (vars.size() > 2) stage.parallel(vars.back());
    }
    stage.vectorize(lane);
    if (unit_strides.defined()) stage.specialize(unit_strides);
}

void flatten_product(const Expr &e, std::vector<Expr> &factors) {
    if (const auto *product = e.as<Mul>()) {
        flatten_product(product->a, factors);
        flatten_product(product->b, factors);
    } else {
        factors.push_back(e);
    }
}

/// Stages the factors that vary along the innermost variable as a panel of floats, which every row then reuses.
bool schedule_contraction(Function function) {
    if (function.updates().size() != 1 || function.outputs() != 1 || function.dimensions() < 2) return false;
    if (function.output_types()[0] != Float(32)) return false;
    Definition &update = function.update(0);
    const Expr value = substitute_in_all_lets(update.values()[0]);
    const auto *addition = value.as<Add>();
    if (addition == nullptr || update.schedule().rvars().size() != 1) return false;
    const bool self_first = as_access(addition->a) != nullptr && addition->a.as<Call>()->name == function.name();
    std::vector<Expr> factors;
    flatten_product(self_first ? addition->b : addition->a, factors);

    Func sum(function);
    const std::vector<Var> vars = sum.args();
    const std::string k_name = update.schedule().rvars()[0].var;
    std::array<Expr, 2> sides;
    for (const Expr &factor : factors) {
        const bool along_n = uses(factor, {vars[0].name()});
        if (along_n && uses(factor, {vars[1].name()})) return false;
        Expr &side = sides.at(along_n ? 0 : 1);
        side = side.defined() ? side * factor : factor;
    }
    if (!sides[0].defined() || !sides[1].defined() || !uses(value, {k_name})) return false;

    const Expr k = find_outermost(value, [&](const Expr &e) { return e.as<Variable>() && uses(e, {k_name}); })[0];
    const Var depth = own_var("depth"), panel_index = own_var("panel_index"), in_panel = own_var("in_panel"),
              rows = own_var("rows"), row = own_var("row");
    std::array<Func, 2> staged = {Func("panel"), Func("row_values")};
    Expr product;
    for (size_t side = 0; side < 2; side++) {
        std::vector<Var> own = {vars[side], depth};
        if (side == 1) std::swap(own[0], own[1]);
        own.insert(own.end(), vars.begin() + 2, vars.end());
        staged.at(side)(own) = graph_substitute(k_name, depth, sides.at(side));
        const Expr read = graph_substitute(depth.name(), k, Expr(staged.at(side)(own)));
        product = side == 0 ? read : product * read;
    }
    update.values()[0] = (self_first ? addition->a : addition->b) + product;

    constexpr int panel_width = 4 * lanes, rows_per_task = 256;
    const auto piece = own_var<RVar>("piece"), step = own_var<RVar>("step");
    const Var of_piece = own_var("of_piece");
    Func partial = sum.update().split(RVar(k_name), piece, step, product_piece, guarded).rfactor(piece, of_piece);
    std::optional<Func> wide = sum_in_double(function);
    require(wide.has_value(), "`", plain_name(function.name()), "` must be a float sum, updated at its pure variables");

    schedule_pointwise(sum.compute_root(), vars, {});
    sum.update()
        .split(vars[0], panel_index, in_panel, panel_width, guarded)
        .split(vars[1], rows, row, rows_per_task, guarded)
        .reorder(in_panel, row, rows, panel_index)
        .vectorize(in_panel, lanes)
        .parallel(panel_index)
        .parallel(rows);
    if (vars.size() > 2) sum.update().parallel(vars.back());
    std::vector<VarOrRVar> piece_outermost(vars.begin(), vars.end());
    piece_outermost.emplace_back(piece);
    wide->compute_at(sum, rows).vectorize(vars[0], lanes, guarded);
    wide->update().reorder(piece_outermost).vectorize(vars[0], lanes, guarded);
    partial.compute_at(*wide, piece).vectorize(vars[0], lanes, guarded);
    partial.update()
        .split(vars[0], panel_index, in_panel, panel_width, guarded)
        .reorder(in_panel, step, panel_index, vars[1])
        .vectorize(in_panel);
    staged[0].compute_at(*wide, piece).vectorize(vars[0], lanes, guarded);
    staged[1].compute_at(partial, vars[1]).vectorize(depth, lanes, guarded);
    return true;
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
        const std::vector<ReductionVariable> domain = match_reduction(algorithm, call_at_own_args(f)).domain;
        const Definition &update = f.update(0);
        return domain.size() == 1 && !is_const(domain[0].extent) &&
               prove_associativity(f.name(), update.args(), update.values()).commutative();
    } catch (const BuildError &) {
        return false;
    }
}

/// Folds pieces of the row in vector lanes, and then the lanes. That is more accurate than one running total too.
void vectorise_fold(const Function &function) {
    Func f(function);
    const RVar r(function.update(0).schedule().rvars()[0].var);
    const auto piece = own_var<RVar>("piece"), step = own_var<RVar>("step"), lane = own_var<RVar>("lane");
    const Var of_lane = own_var("of_lane"), of_piece = own_var("of_piece");
    f.update().split(r, piece, step, fold_piece, guarded).split(step, step, lane, lanes, guarded);
    Func partial = f.update().rfactor({{lane, of_lane}, {piece, of_piece}});
    std::vector<Var> storage = f.args();
    storage.insert(storage.begin(), {of_lane, of_piece});
    partial.reorder_storage(storage).reorder(of_lane, of_piece).vectorize(of_lane);
    partial.update().reorder(of_lane, step, of_piece).vectorize(of_lane).parallel(of_piece);
}

void schedule_reduction(Algorithm &algorithm, const Function &function) {
    Func f(function);
    f.compute_root();
    if (is_fold_of_one_dimension(algorithm, function)) vectorise_fold(function);
    // A Func that the user computes within this one may need the loops that would move.
    const auto is_within = [&](const Function &other) {
        const LoopLevel level = locked(other.schedule().compute_level());
        return !level.is_inlined() && !level.is_root() && level.func() == function.name();
    };
    if (std::ranges::none_of(algorithm.funcs(), is_within)) sum_in_double(function);
    for (int i = 0; i < f.num_update_definitions(); i++) {
        if (!function.update(i).schedule().touched()) f.update(i).unscheduled();
        parallelise_outermost(f.update(i), function.update(i));
    }
}

} // namespace

void schedule_for_cpu(Pipeline &pipeline, const Directives &directives, const Expr &unit_strides) {
    Algorithm algorithm(pipeline, true);
    std::ranges::for_each(algorithm.funcs(), limit_erf_arguments);
    Names sums;
    for (const TensorCoreDirective &directive : directives.tensor_cores) {
        sums.insert(directive.func.name());
        sums.merge(algorithm.reductions_within(directive.func));
    }
    for (const RowDirective &directive : directives.row_kernels)
        for (const Function &output : directive.outputs) Func(output).compute_root();
    const bool is_hand_scheduled = std::ranges::any_of(algorithm.funcs(), has_loop_schedule);
    for (Function f : algorithm.funcs()) {
        std::ranges::for_each(stages_of(f), demote_gpu_loops);
        if (f.schedule().memory_type() != MemoryType::Heap) f.schedule().memory_type() = MemoryType::Auto;
        const bool follows_its_consumer =
            is_hand_scheduled && !sums.contains(f.name()) && !algorithm.is_output(f) && !is_computed_at_root(f);
        if (f.has_extern_definition() || has_loop_schedule(f) || follows_its_consumer) continue;
        if (f.has_update_definition()) {
            if (!sums.contains(f.name()) || !schedule_contraction(f)) schedule_reduction(algorithm, f);
        } else if (algorithm.is_stored(f)) {
            schedule_pointwise(Func(f), Func(f).args(), unit_strides);
        }
    }
    add_keep_nans_pass(pipeline);
}

} // namespace sylvite::backend
