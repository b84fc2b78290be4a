#include "backend/routes/contraction/operands.h"

#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/readers.h"

#include <numeric>

namespace sylvite::backend {
namespace {

/// One operand's factors, for each sum.
using SideFactors = std::vector<std::vector<Expr>>;

Expr all_of(const SideFactors &side) {
    std::vector<Expr> all;
    for (const std::vector<Expr> &factors : side) all.push_back(bundled(factors));
    return bundled(all);
}

class OperandMaker {
public:
    OperandMaker(Algorithm &algorithm, Contraction &c, Precision precision)
        : algorithm_(algorithm), c_(c), precision_(precision) {}

    void make(const std::vector<std::vector<Expr>> &sums) {
        SideFactors a, b;
        for (const std::vector<Expr> &factors : sums) {
            a.emplace_back();
            b.emplace_back();
            for (const Expr &factor : factors) (uses(factor, c_.n.names()) ? b : a).back().push_back(factor);
            require(!a.back().empty() && !b.back().empty(), "the operands of ", quoted(product_of(factors)),
                    " do not lie along the same variables as those of the other sum");
            require(graph_equal(product_of(a[0]), product_of(a.back())),
                    "two sums in one kernel must share the operand along the output's outer dimension, with its "
                    "scales, but they use ",
                    quoted(product_of(a[0])), " and ", quoted(product_of(a.back())));
        }
        a.resize(1);
        require(!c_.is_grouped() || add_index(c_.b, b, c_.group),
                "the index that chooses each row's matrix must be bounded, and leave one of the ", abi::max_batch_dims,
                " batch dimensions free; clamp() it");
        add_batch_indices(c_.a, a, c_.m);
        add_batch_indices(c_.b, b, c_.n);
        // Scales go with whole steps of k, which the terms of a wide operand would not keep apart.
        if (!add_parts(a[0], b, true)) add_parts(a[0], b, false);
        classify(c_.a, c_.m);
        classify(c_.b, c_.n);
    }

private:
    /// As Halide works it out, to check that the buffers cover it.
    Interval range_of(const Expr &index, const Expr &within) {
        Scope<Interval> scope;
        std::vector<AxisList> lists = c_.batch;
        lists.push_back(c_.m);
        for (const AxisList &list : lists)
            for (size_t i = 0; i < list.extents.size(); i++) scope.push(list.part(i), {0, list.extents[i] - 1});
        FuncValueBounds of_funcs;
        if (contains(index, [](const Expr &e) { return as_access(e) != nullptr && e.as<Call>()->func.defined(); })) {
            std::vector<std::string> order;
            std::map<std::string, Function> environment;
            for (const Function &f : algorithm_.funcs()) environment[order.emplace_back(f.name())] = f;
            of_funcs = compute_function_value_bounds(order, environment);
        }
        Interval range = bounds_of_expr_in_scope(index, scope, of_funcs);
        for (const Expr &access : range.is_bounded() ? find_outermost(within, as_access) : std::vector<Expr>()) {
            const auto *call = access.as<Call>();
            for (int d = 0; d < std::ssize(call->args); d++)
                if (graph_equal(call->args[d], index))
                    range.max = min(range.max, buffer_field(buffer_name(call), "min", d) +
                                                   buffer_field(buffer_name(call), "extent", d) - 1);
        }
        return range;
    }

    /// Gives the index a batch dimension that the operand has no other use for.
    bool add_index(Operand &operand, SideFactors &side, const Expr &index) {
        const Interval range = range_of(index, all_of(side));
        const Expr rest = algorithm_.replace(all_of(side), {{index, 0}});
        size_t d = 0;
        for (size_t i = 0; i < c_.batch.size(); i++)
            if (uses(index, c_.batch[i].names()) && uses(rest, c_.batch[i].names())) return false;
        while (d < c_.batch.size() && (operand.indices.contains(d) || uses(rest, c_.batch[d].names()))) d++;
        if (!range.is_bounded() || has_access(range.min + range.max) || d == abi::max_batch_dims) return false;
        if (d == c_.batch.size()) c_.batch.push_back({axis::batch(d), {1}});

        const Expr least = substitute_in_all_lets(simplify(range.min)), own = variable(axis::index(d));
        operand.indices[d] = {is_const_zero(least) ? index : index - least, max(range.max - least + 1, 1)};
        for (std::vector<Expr> &factors : side)
            for (Expr &factor : factors)
                factor = algorithm_.replace(factor, {{index, is_const_zero(least) ? own : own + least}});
        return true;
    }

    void add_batch_indices(Operand &operand, SideFactors &side, const AxisList &rows) {
        Names batch, others = rows.names();
        for (const AxisList &dimension : c_.batch) batch.merge(dimension.names());
        others.merge(c_.k.names());
        Expr index;
        do {
            index = find_index(all_of(side), batch, others);
        } while (index.defined() && add_index(operand, side, index));
    }

    struct Side {
        Expr value;
        std::vector<Expr> scales;
    };

    Side take_scales(const std::vector<Expr> &factors, bool takes_scales) {
        std::vector<Expr> rest, scales;
        for (const Expr &factor : factors) {
            const std::optional<Expr> scale = takes_scales ? as_block_scale(algorithm_, factor, c_.k) : std::nullopt;
            (scale ? scales : rest).push_back(scale.value_or(factor));
        }
        return rest.empty() ? Side{product_of(factors), {}} : Side{product_of(rest), scales};
    }

    bool add_parts(const std::vector<Expr> &a_factors, const SideFactors &b_factors, bool takes_scales) {
        const Side a = take_scales(a_factors, takes_scales);
        std::vector<std::pair<Side, std::array<TypedOperand, 2>>> sums;
        for (const std::vector<Expr> &factors : b_factors) {
            const Side b = take_scales(factors, takes_scales);
            sums.emplace_back(b, choose_terms(a.value, b.value, precision_));
            if (sums.back().second[0].terms.size() > 1 && !(a.scales.empty() && b.scales.empty())) return false;
        }
        add_part(c_.a, sums[0].second[0], a.scales, c_.m);
        for (const auto &[b, typed] : sums) {
            const auto &[first_b, first] = sums[0];
            require(
                graph_equal(bundled(typed[0].terms), bundled(first[0].terms)) && typed[1].formats == first[1].formats &&
                    graph_equal(typed[1].format_index, first[1].format_index) &&
                    b.scales.empty() == first_b.scales.empty(),
                "the two sums must have operands of the same type, scaled alike, but ", quoted(b.value), " differs");
            add_part(c_.b, typed[1], b.scales, c_.n);
        }
        return true;
    }

    void add_part(Operand &operand, const TypedOperand &typed, const std::vector<Expr> &scales, const AxisList &rows) {
        operand.formats = typed.formats;
        operand.format_index = typed.format_index;
        operand.parts.push_back(
            {typed.terms, typed.terms.size() == 1 ? as_linear_access(typed.terms[0], c_.all_axes()) : std::nullopt});
        if (scales.empty()) return;
        operand.scales.push_back(product_of(scales));
        operand.scale_span = std::gcd(operand.scale_span, constant_span(operand.scales.back(), rows));
    }

    void classify(Operand &operand, const AxisList &rows) {
        std::vector<AxisList> lists = c_.batch;
        lists.insert(lists.end(), {rows, c_.k});
        const auto all_parts = [&](const auto &holds) { return std::ranges::all_of(operand.parts, holds); };
        const bool is_linear = all_parts([](const OperandPart &part) { return part.matrix.has_value(); });
        operand.is_matrix = is_linear && std::ranges::none_of(lists, &AxisList::is_nested);
        const bool likely_flattens = is_linear && all_parts([&](const OperandPart &part) {
                                         return std::ranges::all_of(lists, [&](const AxisList &list) {
                                             return flattens_if_dense(part.terms[0], list);
                                         });
                                     });
        operand.is_gathered = !likely_flattens && all_parts([&](const OperandPart &part) {
            return as_gathered(algorithm_, c_, part).has_value();
        });
        operand.has_lines = operand.is_gathered && is_linear && c_.k.is_nested() && !c_.is_grouped() &&
                            std::ssize(c_.batch) < abi::max_batch_dims &&
                            all_parts([&](const OperandPart &part) { return flattens_if_dense(part.terms[0], rows); });
    }

    Algorithm &algorithm_;
    Contraction &c_;
    Precision precision_;
};

} // namespace

void add_operands(Algorithm &algorithm, Contraction &contraction, const std::vector<std::vector<Expr>> &factors,
                  Precision precision) {
    OperandMaker(algorithm, contraction, precision).make(factors);
}

} // namespace sylvite::backend
