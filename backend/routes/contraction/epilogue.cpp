#include "backend/routes/contraction/epilogue.h"

#include "backend/printing/scalar.h"
#include "backend/routes/contraction/runs.h"

namespace sylvite::backend {
namespace {

// An epilogue this cheap is unrolled over the tile. A dearer one would outgrow the instruction cache.
constexpr int light_cost = 26;
constexpr int brief_cost = 9; // No division, maths function or load.

Names sum_variables(const Contraction &c) {
    Names names;
    for (size_t i = 0; i < c.products() + c.neighbours.size(); i++) names.insert(axis::sum(i));
    return names;
}

/// Everything that the epilogue computes, as one Expr. Without `rare_ones`, it is what most subtiles compute.
Expr all_values(const Contraction &c, bool rare_ones) {
    std::vector<Expr> all;
    for (const ContractionOutput &output : c.outputs)
        if (output.cover != Cover::row) all.push_back(output.value);
    for (const ProductFold &fold : c.folds)
        all.push_back(fold.only_column.defined() && !rare_ones ? fold.only_column : fold.term);
    if (c.maximum) all.push_back(c.maximum->term);
    return all.size() == 1 ? all[0] : bundled(all);
}

Expr worst_case(const Expr &cost) {
    struct Worst : IRMutator {
        using IRMutator::visit;
        Expr visit(const Select *op) override { return max(mutate(op->true_value), mutate(op->false_value)); }
    };
    return Worst().mutate(cost);
}

/// `e` as the unrolled epilogue has it, which runs only while every output is whole.
Expr while_whole(Algorithm &algorithm, const Expr &e) {
    const auto tests_it = [](const Expr &node) {
        return node.as<Select>() != nullptr && uses(node.as<Select>()->condition, {axis::is_whole});
    };
    ExprMap<Expr> arms;
    for (const Expr &choice : find_outermost(
             e, [&](const Expr &node) { return tests_it(node) && !has_access(node.as<Select>()->condition); }))
        arms[choice] = while_whole(algorithm, choice.as<Select>()->true_value);
    return algorithm.replace(e, arms);
}

std::optional<AuxOperand> as_aux_operand(Algorithm &algorithm, const Contraction &c, const Expr &load) {
    if (const auto matrix = as_linear_access(load, c.output_axes()); matrix && !has_nested_output(c))
        return AuxOperand{load, matrix, {}};
    const Expr has_runs = lies_in_vectors(algorithm, load, c.n, 8);
    if (!is_const_zero(has_runs)) return AuxOperand{load, std::nullopt, has_runs};
    const auto in_pair = [&](int lane) { return at_lane(algorithm, load, c.n.part(0), 2, lane); };
    // A pair of a nested axis may lie across its end, unless the kernel's neighbours rule that out.
    const bool has_whole_pairs = !c.n.is_nested() || std::ranges::any_of(c.neighbours, [](const Neighbour &each) {
        return each.period % 2 == 0;
    });
    if (has_whole_pairs && graph_equal(in_pair(0), in_pair(1)))
        return AuxOperand{load, std::nullopt, lies_in_vectors(algorithm, load, c.n, 8, 2), true};
    return std::nullopt;
}

} // namespace

bool has_nested_output(const Contraction &c) {
    return c.m.is_nested() || c.n.is_nested() || std::ranges::any_of(c.batch, &AxisList::is_nested);
}

bool is_scattered(const Contraction &c, const Expr &access) {
    const auto flattens = [&](const AxisList &list) { return flattens_if_dense(access, list); };
    return !flattens(c.m) || !flattens(c.n) || !std::ranges::all_of(c.batch, flattens);
}

Epilogue analyse_epilogue(Algorithm &algorithm, const Contraction &c) {
    Names computed = sum_variables(c), varying = computed;
    for (const ProductFold &fold : c.folds) computed.insert(fold.total.as<Variable>()->name);
    // A tile's rows all have one group.
    ExprMap<Expr> of_tile = {{c.summed.of_row, const_true()}};
    if (c.is_grouped()) of_tile[c.group] = 0;
    const auto varies_along_m = [&](const Expr &e) {
        return uses(c.is_grouped() ? algorithm.replace(e, of_tile) : e, c.m.names());
    };
    const auto is_broadcast = [&](const Expr &e) {
        return e.type().bits() <= 32 && has_access(e) && !uses(e, computed) &&
               !(uses(e, c.n.names()) && varies_along_m(e)) && Call::as_intrinsic(e, {Call::bundle}) == nullptr;
    };
    const auto is_load = [&](const Expr &e) {
        return e.type().bits() <= 32 && as_access(e) != nullptr && !algorithm.is_inline_reduction(e) &&
               !uses(e, computed);
    };

    Epilogue epilogue;
    ExprSet seen;
    const std::function<void(const Expr &)> sort_leaves = [&](const Expr &within) {
        for (const Expr &e :
             find_outermost(within, [&](const Expr &node) { return is_broadcast(node) || is_load(node); })) {
            if (!seen.insert(e).second) continue;
            if (is_broadcast(e)) {
                (uses(e, c.n.names()) ? epilogue.n_broadcasts : epilogue.m_broadcasts).push_back(e);
            } else if (const std::optional<AuxOperand> operand = as_aux_operand(algorithm, c, e)) {
                epilogue.aux_operands.push_back(*operand);
            } else {
                std::ranges::for_each(children(e), sort_leaves);
            }
        }
    };
    sort_leaves(all_values(c, true));
    // A scatter's stores load their places again, but then find them in L1.
    for (const ContractionOutput &output : c.outputs)
        if (output.is_scatter) std::ranges::for_each(output.access.as<Call>()->args, sort_leaves);
    varying.merge(c.m.names());
    varying.merge(c.n.names());
    epilogue.cost = instruction_estimate(while_whole(algorithm, all_values(c, false)),
                                         [&](const Expr &e) { return is_broadcast(e) || !uses(e, varying); });
    // Neighbours share much of their work, and what picks among them is settled by unrolling.
    const int shares = static_cast<int>(c.products()) + (c.neighbours.empty() && c.block_columns == 0 ? 0 : 1);
    epilogue.is_light = can_prove(worst_case(epilogue.cost) <= light_cost * shares);
    epilogue.is_brief = can_prove(worst_case(epilogue.cost) <= brief_cost) && c.outputs.size() == 1;
    return epilogue;
}

} // namespace sylvite::backend
