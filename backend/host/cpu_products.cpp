#include "backend/host/cpu_products.h"

#include "backend/host/cpu_loops.h"
#include "backend/host/long_sums.h"
#include "backend/routes/contraction/match.h"

namespace sylvite::backend {
namespace {

constexpr int panel_width = 4 * cpu_lanes;

void flatten_product(const Expr &e, std::vector<Expr> &factors) {
    if (const auto *product = e.as<Mul>()) {
        flatten_product(product->a, factors);
        flatten_product(product->b, factors);
    } else {
        factors.push_back(e);
    }
}

/// Whether the output is too narrow for panels. It is undefined if only bounds inference knows.
Expr has_few_columns(Algorithm &algorithm, const Function &sum, const Expr &row_side) {
    const ReductionVariable &k = sum.update(0).schedule().rvars()[0];
    if (!is_const_one(sum.update(0).predicate()) || !is_known_to_host(k.extent)) return {};
    try {
        const Function output = contraction_output(algorithm, sum);
        if (!algorithm.is_output(output) || output.dimensions() < sum.dimensions()) return {};
        const Expr n = Func(output).output_buffers()[0].dim(0).extent();
        return n < cpu_lanes || (n < panel_width && folds_along(algorithm.expand(row_side), k));
    } catch (const BuildError &) {
        return {};
    }
}

/// Each output as a fold of its own, whose neighbours lie along m. The few columns are first made contiguous.
Expr dot_products(Algorithm &algorithm, const Function &sum, const Expr &column_side, const Expr &row_side) {
    const ReductionVariable &k = sum.update(0).schedule().rvars()[0];
    const RDom along(k.min, k.extent, own_name("along"));
    const Var depth = own_var("depth");
    std::vector<Var> vars = Func(sum).args();
    std::swap(vars[0], vars[1]);
    std::vector<Var> of_column = vars;
    of_column[0] = depth;
    Func columns(own_name("columns")), dots(own_name("dots"));
    columns(of_column) = graph_substitute(k.var, depth, column_side);
    const Expr row = graph_substitute(k.var, along.x, row_side);
    dots(vars) = 0.0F;
    dots(vars) += graph_substitute(depth.name(), along.x, Expr(columns(of_column))) * row;
    columns.compute_at(Func(sum), Var::outermost()).vectorize(depth, cpu_lanes, guarded);
    const Expr is_dense = is_contiguous_along(algorithm.expand(column_side), k.var);
    if (!is_const(is_dense)) columns.specialize(is_dense);
    dots.compute_at(Func(sum), Var::outermost());
    schedule_fold(dots.function(), algorithm.expand(row));
    return dots(vars);
}

} // namespace

// Stages the factors that vary along the innermost variable as a panel of floats, which every row then reuses.
bool schedule_cpu_product(Algorithm &algorithm, Function function) {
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

    const Expr is_narrow = has_few_columns(algorithm, function, sides[1]);
    const Expr by_dots = is_narrow.defined() ? dot_products(algorithm, function, sides[0], sides[1]) : Expr();

    const Expr k = find_outermost(value, [&](const Expr &e) { return e.as<Variable>() && uses(e, {k_name}); })[0];
    const Var depth = own_var("depth"), panel_index = own_var("panel_index"), in_panel = own_var("in_panel"),
              rows = own_var("rows"), row = own_var("row");
    std::array<Func, 2> staged = {Func(own_name("panel")), Func(own_name("row_values"))};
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

    constexpr int rows_per_task = 256;
    constexpr int terms_in_a_float = 4096;
    const auto piece = own_var<RVar>("piece"), step = own_var<RVar>("step");
    const Var of_piece = own_var("of_piece");
    Func partial = sum.update().split(RVar(k_name), piece, step, terms_in_a_float, guarded).rfactor(piece, of_piece);
    std::optional<Func> wide = sum_in_double(function);
    require(wide.has_value(), "`", plain_name(function.name()), "` must be a float sum, updated at its pure variables");

    sum.compute_root();
    if (is_narrow.defined()) sum.specialize(is_narrow).reorder(vars[1], vars[0]);
    schedule_pointwise(sum, vars);
    if (is_narrow.defined()) {
        sum.update().specialize(is_narrow).reorder(vars[1], vars[0]);
        update.specializations().back().definition.values()[0] = (self_first ? addition->a : addition->b) + by_dots;
    }
    sum.update()
        .split(vars[0], panel_index, in_panel, panel_width, guarded)
        .split(vars[1], rows, row, rows_per_task, guarded)
        .reorder(in_panel, row, rows, panel_index)
        .vectorize(in_panel, cpu_lanes)
        .parallel(panel_index)
        .parallel(rows);
    if (vars.size() > 2) sum.update().parallel(vars.back());
    std::vector<VarOrRVar> piece_outermost(vars.begin(), vars.end());
    piece_outermost.emplace_back(piece);
    wide->compute_at(sum, rows).vectorize(vars[0], cpu_lanes, guarded);
    wide->update().reorder(piece_outermost).vectorize(vars[0], cpu_lanes, guarded);
    partial.compute_at(*wide, piece).vectorize(vars[0], cpu_lanes, guarded);
    partial.update()
        .split(vars[0], panel_index, in_panel, panel_width, guarded)
        .reorder(in_panel, step, panel_index, vars[1])
        .vectorize(in_panel);
    staged[0].compute_at(*wide, piece).vectorize(vars[0], cpu_lanes, guarded);
    staged[1].compute_at(partial, vars[1]).vectorize(depth, cpu_lanes, guarded);
    return true;
}

} // namespace sylvite::backend
