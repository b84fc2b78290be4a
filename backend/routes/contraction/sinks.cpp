#include "backend/routes/contraction/sinks.h"

#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/runs.h"
#include "backend/routes/contraction/scatter.h"

#include <span>

namespace sylvite::backend {
namespace {

Expr identity_of(Fold fold, Type type) {
    return fold == Fold::sum ? make_zero(type) : fold == Fold::maximum ? type.min() : type.max();
}

/// Binds the `unknown` variables of `pattern` to the variables that make it `target`.
bool unify(const Expr &pattern, const Expr &target, const Names &unknown, Bindings &found) {
    if (const auto *var = pattern.as<Variable>(); var != nullptr && unknown.contains(var->name))
        return target.as<Variable>() != nullptr && equal(found.emplace(var->name, target).first->second, target);
    if (!uses(pattern, unknown)) return graph_equal(pattern, target);
    if (pattern.node_type() != target.node_type() ||
        (pattern.as<Call>() != nullptr && pattern.as<Call>()->name != target.as<Call>()->name))
        return false;
    return std::ranges::equal(children(pattern), children(target),
                              [&](const Expr &a, const Expr &b) { return unify(a, b, unknown, found); });
}

/// The product's call with `column` in the place of the variable `axis`.
struct Pick {
    Expr product, axis, column;
};

/// Nothing unless `call` is that, for one of `axes`, and the column is a function of the product's other coordinates.
std::optional<Pick> as_pick(const Expr &call, const Expr &product, const Names &axes, const Names &variables) {
    const auto *own = call.as<Call>(), *usual = product.as<Call>();
    if (own->name != usual->name) return std::nullopt;
    const auto [column, axis] =
        std::ranges::mismatch(own->args, usual->args, [](Expr a, Expr b) { return equal(a, b); });
    const auto *var = axis != usual->args.end() ? axis->as<Variable>() : nullptr;
    if (var == nullptr || !axes.contains(var->name) || uses(call, {var->name}) ||
        !graph_equal(graph_substitute(var->name, *column, product), call))
        return std::nullopt;
    const auto is_foreign = [&](const std::string &name) { return uses(*column, {name}) && !uses(product, {name}); };
    return std::ranges::any_of(variables, is_foreign) ? std::nullopt : std::optional(Pick{product, *axis, *column});
}

/// A term that reads at `block * size + r`.
struct BlockTerm {
    Expr term;              // With that index replaced.
    std::vector<Expr> ends; // What it was clamped to, from above.
};

std::optional<BlockTerm> as_block_term(Algorithm &algorithm, const Expr &term, const ReductionVariable &r,
                                       const Expr &block, const Expr &column) {
    if (!is_const_zero(r.min) || !is_positive_const(simplify(r.extent))) return std::nullopt;
    const auto is_index = [&](const Expr &e) {
        return e.as<Add>() != nullptr && e.type() == Int(32) && uses(e, {r.var}) && !has_access(e) &&
               can_prove(algorithm.bind(e, {{r.var, variable("r")}}) == block * simplify(r.extent) + variable("r"));
    };
    const std::function<bool(const Expr &)> is_clamped_index = [&](const Expr &e) {
        if (const auto *upper = e.as<Min>()) return is_known_to_host(upper->b) && is_clamped_index(upper->a);
        if (const auto *lower = e.as<Max>()) return is_const_zero(simplify(lower->b)) && is_clamped_index(lower->a);
        return is_index(e);
    };
    BlockTerm result;
    ExprMap<Expr> indices;
    for (const Expr &index : find_outermost(term, is_clamped_index)) {
        indices[index] = column;
        result.ends.emplace_back();
        for (Expr e = index; !is_index(e); e = children(e)[0])
            if (e.as<Min>() != nullptr) result.ends.back() = e.as<Min>()->b;
    }
    result.term = algorithm.replace(term, indices);
    return indices.empty() || uses(result.term, {r.var}) ? std::nullopt : std::optional(result);
}

class SinkMatcher {
public:
    SinkMatcher(Algorithm &algorithm, const std::vector<Function> &written)
        : algorithm_(algorithm), written_(written) {}

    Sinks match() {
        choose_domain();
        for (const Function &f : written_) {
            require(!f.has_extern_definition(), "`", plain_name(f.name()), "` is an extern stage");
            if (is_scatter(f)) {
                add_scatter(f);
            } else if (!add_overall_maximum(f)) {
                add_outputs(f);
            }
        }
        return sinks_;
    }

private:
    /// A range of each of some axes.
    using Ranges = std::map<std::string, Interval>;

    [[nodiscard]] std::vector<Expr> reductions_in(const Expr &e) const {
        return reductions_to_compute(algorithm_, written_, e);
    }

    /// The kernel's outputs are not in memory yet, so they are worked out wherever they are used.
    Expr inline_written(const Expr &e) {
        const auto is_pure_output = [&](const Expr &node) {
            const Call *call = as_access(node);
            return call != nullptr && call->func.defined() && has_func(written_, call->name) &&
                   !Function(call->func).has_update_definition();
        };
        ExprMap<Expr> values;
        for (const Expr &access : find_outermost(e, is_pure_output))
            values[access] =
                inline_written(algorithm_.expand(access.as<Call>(), Function(access.as<Call>()->func).definition()));
        return algorithm_.replace(e, values);
    }

    Expr values_of(const Function &f) {
        std::vector<Expr> values;
        values.reserve(f.outputs());
        for (int i = 0; i < f.outputs(); i++) values.push_back(inline_written(call_at_own_args(f, i)));
        return bundled(values);
    }

    /// Nothing if it is a product's sum.
    std::optional<Reduction> as_fold(const Expr &call) {
        const Function f(call.as<Call>()->func);
        require(f.outputs() == 1, "`", plain_name(f.name()),
                "` folds a Tuple; store the product, and fold that in a row_kernel()");
        const Expr term = inline_written(match_reduction(algorithm_, call, Where::allowed).term);
        if (reductions_in(term).empty() || is_like_a_product(algorithm_, f)) return std::nullopt;
        Reduction reduction = match_reduction(algorithm_, call, Where::refused);
        reduction.term = term;
        return reduction;
    }

    std::vector<Expr> products_in(const Expr &e) {
        std::vector<Expr> calls = reductions_in(e);
        std::erase_if(calls, [&](const Expr &call) { return as_fold(call).has_value(); });
        return calls;
    }

    /// The first output's dimensions. If it only folds the product, or picks from it, that fold's come before them.
    void choose_domain() {
        const Function &f = written_[0];
        require(!is_scatter(f), "`", plain_name(f.name()),
                "` is written at computed places, so the kernel needs another output that covers the whole product");
        own_loads_ = values_of(f);
        const std::vector<Expr> calls = reductions_in(own_loads_);
        require(!calls.empty(), "`", plain_name(f.name()), "` uses no sum");
        products_ = products_in(own_loads_);
        const auto first_fold =
            std::ranges::find_if(calls, [&](const Expr &call) { return as_fold(call).has_value(); });
        if (first_fold != calls.end()) take_folded_axes(as_fold(*first_fold).value_or(Reduction{}));
        for (int d = 0; d < f.dimensions(); d++)
            sinks_.domain.push_back({f.args()[d], algorithm_.min_of(f, d), Algorithm::extent_of(f, d)});
    }

    void take_folded_axes(const Reduction &fold) {
        std::vector<DomainAxis> folded;
        Bindings renamed;
        Names axes;
        for (const ReductionVariable &r : fold.domain) {
            folded.push_back({"folded." + r.var, r.min, r.extent});
            renamed[r.var] = variable(folded.back().var);
            axes.insert(folded.back().var);
        }
        const Expr term = algorithm_.bind(fold.term, renamed);
        std::vector<Expr> products = products_in(term);
        const Names variables(written_[0].args().begin(), written_[0].args().end());
        const auto is_pick = [&, all = products](const Expr &call) {
            return std::ranges::any_of(all,
                                       [&](const Expr &of) { return as_pick(call, of, axes, variables).has_value(); });
        };
        if (!std::ranges::all_of(products_, is_pick)) return;
        std::erase_if(products, is_pick);
        require(!products.empty(), "`", plain_name(fold.func.name()),
                "` is a fold of folds; give the inner one compute_root()");
        sinks_.domain = folded;
        products_ = products;
        own_loads_ = term;
    }

    [[nodiscard]] const DomainAxis &axis_of(const Expr &var) const {
        const auto found = std::ranges::find(sinks_.domain, var.as<Variable>()->name, &DomainAxis::var);
        require(found != sinks_.domain.end(), quoted(var), " is no dimension of `", plain_name(written_[0].name()),
                "`");
        return *found;
    }

    /// Where the `unknown` variables must lie for `e` to use the same sums as the first output.
    void locate(const Expr &e, Names unknown, Bindings &found) {
        for (const Expr &call : reductions_in(e)) {
            std::optional<Reduction> fold = as_fold(call);
            for (const Expr &product : fold ? std::vector<Expr>() : products_)
                if (Bindings own, rest; unify(call, product, unknown, own)) {
                    found.merge(own);
                } else if (unify(at_first_axis(call, product), product, unknown, rest)) {
                    found.merge(rest);
                }
            if (!fold) continue;
            std::map<std::string, Expr> blocks;
            for (const std::string &name : unknown) {
                const auto by_blocks =
                    as_block_term(algorithm_, fold->term, fold->domain[0], variable(name), variable(name));
                if (by_blocks)
                    std::tie(fold->term, blocks[name]) = std::pair(by_blocks->term, simplify(fold->domain[0].extent));
            }
            Names within = unknown;
            for (const ReductionVariable &r : fold->domain) within.insert(r.var);
            Bindings inner;
            locate(fold->term, within, inner);
            for (const auto &[name, at] : inner)
                if (unknown.contains(name)) found.emplace(name, blocks.contains(name) ? at / blocks.at(name) : at);
        }
    }

    /// `call`, with the domain's first variable where `product` has it. A pick's other coordinates then match.
    [[nodiscard]] Expr at_first_axis(const Expr &call, const Expr &product) const {
        const auto *own = call.as<Call>(), *usual = product.as<Call>();
        std::vector<Expr> args = own->args;
        for (size_t d = 0; own->name == usual->name && d < args.size(); d++)
            if (equal(usual->args[d], variable(sinks_.domain[0].var))) args[d] = usual->args[d];
        return Call::make(Function(own->func), args, own->value_index);
    }

    void add_outputs(const Function &f) {
        const std::string name = plain_name(f.name()), first = plain_name(written_[0].name());
        const bool is_first = f.same_as(written_[0]);
        Bindings coordinates;
        if (!is_first) locate(values_of(f), {f.args().begin(), f.args().end()}, coordinates);
        Expr inside = const_true(), fits = const_true(), is_empty = const_false(), is_whole = const_true();
        Ranges ranges;
        for (int d = 0; !is_first && d < f.dimensions(); d++) {
            require(coordinates.contains(f.args()[d]), "`", name, "` uses the same sum as `", first, "`, but its `",
                    plain_name(f.args()[d]), "` is none of that Func's dimensions; give the sum compute_root()");
            const Expr &at = coordinates.at(f.args()[d]);
            const Expr min = algorithm_.min_of(f, d), max = min + Algorithm::extent_of(f, d) - 1;
            const auto *block = at.as<Div>();
            const DomainAxis &axis = axis_of(block != nullptr ? block->a : at);
            const Expr least = substitute(axis.var, axis.min, at),
                       most = substitute(axis.var, axis.min + axis.extent - 1, at);
            inside = inside && at >= min && at <= max;
            fits = fits && min >= least && max <= most;
            is_empty = is_empty || max < min;
            is_whole = is_whole && min == least && max == most;
            ranges[axis.var] =
                block != nullptr ? Interval(min * block->b, (max + 1) * block->b - 1) : Interval(min, max);
        }
        if (!is_first)
            sinks_.checks.emplace_back(
                fits || is_empty, concat("`", name, "` must cover no more of the product than `", first, "` does"));
        require(!reductions_in(values_of(f)).empty(), "`", name, "` uses no sum");
        const size_t known_folds = sinks_.folds.size();
        for (int i = 0; i < f.outputs(); i++) {
            const Expr access = algorithm_.bind(call_at_own_args(f, i), coordinates);
            const Expr value = within(resolve(inline_written(access), ranges), ranges);
            sinks_.outputs.push_back({access, value, Cover::element, inside, is_whole});
        }
        if (!is_first && sinks_.folds.size() > known_folds) sinks_.is_whole = sinks_.is_whole && is_whole;
    }

    /// Its RDom is a box of the product, which it need not fill.
    void add_scatter(const Function &f) {
        const std::string name = plain_name(f.name()), first = plain_name(written_[0].name());
        const Scatter scatter = match_scatter(algorithm_, f);
        Names unknown;
        for (const ReductionVariable &r : scatter.domain) unknown.insert(r.var);
        Bindings coordinates;
        locate(inline_written(bundled(scatter.values)), unknown, coordinates);
        Ranges ranges;
        Expr inside = const_true(), fits = const_true(), is_empty = const_false();
        for (const ReductionVariable &r : scatter.domain) {
            const auto *at = coordinates.contains(r.var) ? coordinates.at(r.var).as<Variable>() : nullptr;
            if (at == nullptr) continue;
            const DomainAxis &axis = axis_of(at);
            ranges[axis.var] = Interval(r.min, r.min + r.extent - 1);
            inside = inside && Expr(at) >= r.min && Expr(at) < r.min + r.extent;
            fits = fits && r.min >= axis.min && r.min + r.extent <= axis.min + axis.extent;
            is_empty = is_empty || r.extent <= 0;
        }
        require(ranges.size() == scatter.domain.size() && ranges.size() == sinks_.domain.size(), "the RDom of `", name,
                "` must have a variable for each dimension of `", first, "`, and read the sum at just those");
        sinks_.checks.emplace_back(fits || is_empty,
                                   concat("`", name, "` must take no more of the product than `", first, "` covers"));

        const size_t known_folds = sinks_.folds.size();
        const auto in_kernel = [&](const Expr &e) {
            const Expr guarded = within(resolve(inline_written(algorithm_.bind(e, coordinates)), ranges), ranges);
            return algorithm_.assuming(algorithm_.bind(guarded, {{axis::is_whole, const_false()}}), const_true());
        };
        const Expr choices = inline_written(bundled({bundled(scatter.place), scatter.condition}));
        require(reductions_in(choices).empty(), "the places where `", name, "` is written must depend on no sum");
        std::vector<Expr> place;
        for (const Expr &coordinate : scatter.place) place.push_back(in_kernel(coordinate));
        inside = inside && in_kernel(scatter.condition);
        for (int i = 0; i < f.outputs(); i++)
            sinks_.outputs.push_back(
                {Call::make(f, place, i), in_kernel(scatter.values[i]), Cover::element, inside, const_true(), true});
        require(sinks_.folds.size() == known_folds, "`", name, "` is written at computed places, so it may use only ",
                "the folds that `", first, "` uses");
        // Eight columns are stored as one only if all of them, or none, are wanted.
        const Interval &columns = ranges.at(sinks_.domain[0].var);
        const bool tests_columns = uses(algorithm_.bind(scatter.condition, coordinates), {sinks_.domain[0].var});
        for (ContractionOutput &output : std::span(sinks_.outputs).last(f.outputs()))
            output.takes_whole_runs = tests_columns ? const_false()
                                                    : (columns.min - sinks_.domain[0].min) % 8 == 0 &&
                                                          (columns.max + 1 - columns.min) % 8 == 0;
    }

    /// Halide has checked the loads of `e` only within those ranges, but the kernel computes it for the whole product.
    Expr within(const Expr &e, const Ranges &ranges) {
        Bindings clamped;
        Expr has_any = const_true();
        for (const auto &[name, range] : ranges) {
            clamped[name] = clamp(variable(name), range.min, range.max);
            has_any = has_any && range.min <= range.max;
        }
        ExprMap<Expr> loads;
        const std::vector<Expr> sums = reductions_in(e);
        for (const Expr &load : ranges.empty() ? std::vector<Expr>() : find_outermost(e, as_access)) {
            const auto is_it = [&](const Expr &other) { return graph_equal(other, load); };
            if (std::ranges::none_of(sums, is_it) && !contains(own_loads_, is_it))
                loads[load] = select(variable(axis::is_whole, Bool()), load,
                                     select(has_any, algorithm_.bind(load, clamped), make_zero(load.type())));
        }
        return algorithm_.replace(e, loads);
    }

    /// `e` with each fold, and each pick, replaced by its total.
    Expr resolve(const Expr &e, const Ranges &ranges) {
        for (const Expr &call : reductions_in(e)) {
            if (totals_.contains(call)) continue;
            if (const std::optional<Reduction> fold = as_fold(call)) {
                add_fold(call, *fold, ranges);
            } else if (const std::optional<Pick> pick = find_pick(call)) {
                add_pick(call, *pick, ranges);
            }
        }
        return algorithm_.replace(e, totals_);
    }

    [[nodiscard]] std::optional<Pick> find_pick(const Expr &call) const {
        if (std::ranges::any_of(products_, [&](const Expr &product) { return graph_equal(product, call); })) return {};
        Names variables;
        for (const DomainAxis &axis : sinks_.domain) variables.insert(axis.var);
        for (const Expr &product : products_)
            if (auto pick = as_pick(call, product, {sinks_.domain[0].var}, variables)) return pick;
        return {};
    }

    /// It is the sum of a row in which every other column counts as 0.
    void add_pick(const Expr &call, const Pick &pick, const Ranges &ranges) {
        const DomainAxis &axis = axis_of(pick.axis);
        const std::string name = plain_name(call.as<Call>()->name);
        Scope<Interval> scope;
        Expr is_empty = const_false();
        for (const DomainAxis &other : sinks_.domain) {
            scope.push(other.var, {other.min, other.min + other.extent - 1});
            if (&other != &axis) is_empty = is_empty || other.extent <= 0;
        }
        const Interval reach = bounds_of_expr_in_scope(pick.column, scope);
        require(reach.is_bounded() && reductions_in(pick.column).empty(), "`", name, "` is read at the column ",
                quoted(pick.column), "; clamp that to the product's columns, and let it use no sum");
        sinks_.checks.emplace_back(is_empty || (reach.min >= axis.min && reach.max < axis.min + axis.extent),
                                   concat("`", name, "` must be read at one of the columns that `",
                                          plain_name(written_[0].name()), "` folds or covers"));
        const Expr total = variable(concat("contraction.total_", sinks_.folds.size()), call.type());
        const Expr term = select(pick.axis == within(pick.column, ranges), pick.product, make_zero(call.type()));
        sinks_.folds.push_back({name, {total, Fold::sum, term, Cover::row}, {axis.var}, 0, simplify(axis.extent)});
        totals_[call] = total;
    }

    void add_fold(const Expr &call, const Reduction &reduction, Ranges ranges) {
        DomainFold fold{plain_name(reduction.func.name()), {}, {}, 0, simplify(reduction.domain[0].extent)};
        require(call.type().bits() == 32, "`", fold.name, "` is a ", call.type(), "; fold in float, int32 or uint32");
        Expr term = term_of_blocks(reduction, fold), counts = const_true();
        if (!term.defined()) term = term_of_axes(reduction, fold, ranges, counts);
        term = within(resolve(term, ranges), ranges);
        if (!is_const(counts))
            term = select(variable(axis::is_whole, Bool()) || counts, term, identity_of(reduction.fold, call.type()));

        const Expr initial =
            within(resolve(inline_written(reduction.initial), ranges), fold.block > 0 ? ranges : Ranges());
        const Expr total = variable(concat("contraction.total_", sinks_.folds.size()), call.type());
        fold.fold = {total, reduction.fold, term, Cover::row};
        sinks_.folds.push_back(fold);
        sinks_.inlined.insert(reduction.func.name());
        totals_[call] = folded(reduction.fold, initial, total);
    }

    /// Undefined unless it reads at `column / size * size + r`. A max or a min may clamp that to the last column.
    Expr term_of_blocks(const Reduction &reduction, DomainFold &fold) {
        const Expr size = fold.first_extent;
        for (const DomainAxis &axis : reduction.domain.size() == 1 ? sinks_.domain : std::vector<DomainAxis>()) {
            const Expr column = variable(axis.var), last = axis.extent - 1;
            const std::optional<BlockTerm> by_blocks =
                as_block_term(algorithm_, reduction.term, reduction.domain[0], column / size, column);
            if (!by_blocks) continue;
            Expr holds = axis.min == 0;
            for (const Expr &end : by_blocks->ends) {
                const Expr is_whole = axis.extent % size == 0 && (end.defined() ? end >= last : const_true());
                holds = holds && (end.defined() && reduction.fold != Fold::sum ? is_whole || end == last : is_whole);
            }
            sinks_.checks.emplace_back(holds, concat("the blocks of `", fold.name, "` must end where `",
                                                     plain_name(written_[0].name()), "` does"));
            fold.along = {axis.var};
            fold.block = static_cast<int>(as_const_int(size).value_or(0));
            return by_blocks->term;
        }
        return {};
    }

    Expr term_of_axes(const Reduction &reduction, DomainFold &fold, Ranges &ranges, Expr &counts) {
        Names unknown;
        for (const ReductionVariable &r : reduction.domain) unknown.insert(r.var);
        Bindings coordinates;
        locate(reduction.term, unknown, coordinates);
        for (const ReductionVariable &r : reduction.domain) {
            require(coordinates.contains(r.var) && coordinates.at(r.var).as<Variable>() != nullptr, "`", fold.name,
                    "` folds neither whole dimensions of the product, nor aligned blocks, read at `block * size + r`; "
                    "give the sum compute_root()");
            const Expr &at = coordinates.at(r.var);
            const DomainAxis &axis = axis_of(at);
            fold.along.insert(axis.var);
            const Expr is_whole = r.min == axis.min && r.extent == axis.extent;
            if (can_prove(is_whole)) continue;
            sinks_.is_whole = sinks_.is_whole && is_whole;
            sinks_.checks.emplace_back(r.extent <= 0 ||
                                           (r.min >= axis.min && r.min + r.extent <= axis.min + axis.extent),
                                       concat("`", fold.name, "` must fold no more of the product than `",
                                              plain_name(written_[0].name()), "` covers"));
            ranges[axis.var] = Interval(r.min, r.min + r.extent - 1);
            counts = counts && at >= r.min && at < r.min + r.extent;
        }
        return algorithm_.bind(reduction.term, coordinates);
    }

    /// One float that is the maximum over all of the first output's coordinates.
    bool add_overall_maximum(const Function &f) {
        const Function &first = written_[0];
        const Expr call = children(values_of(f))[0];
        if (f.same_as(first) || sinks_.maximum || f.outputs() != 1 || call.type() != Float(32) ||
            reductions_in(call).empty() || !reductions_in(call)[0].same_as(call))
            return false;
        const std::optional<Reduction> fold = as_fold(call);
        if (!fold || fold->fold != Fold::maximum || fold->domain.size() != sinks_.domain.size() ||
            !is_const(simplify(fold->initial)) || uses(fold->term, {f.args().begin(), f.args().end()}))
            return false;
        Bindings coordinates;
        Expr covers = const_true(), elements = 1;
        for (size_t d = 0; d < sinks_.domain.size(); d++) {
            const DomainAxis &axis = sinks_.domain[d];
            coordinates[fold->domain[d].var] = variable(axis.var);
            covers = covers && fold->domain[d].min == axis.min && fold->domain[d].extent == axis.extent;
        }
        for (int d = 0; d < f.dimensions(); d++) elements *= Algorithm::extent_of(f, d);
        sinks_.checks.emplace_back(covers && elements <= 1,
                                   concat("`", plain_name(f.name()),
                                          "` must have at most one element, and its RDom must cover `",
                                          plain_name(first.name()), "` exactly"));
        sinks_.maximum = {resolve(algorithm_.bind(fold->term, coordinates), {}), simplify(fold->initial),
                          select(elements > 0, device_address(f.name()), 0)};
        sinks_.inlined.insert(fold->func.name());
        return true;
    }

    Algorithm &algorithm_;
    const std::vector<Function> &written_;
    std::vector<Expr> products_; // As the first output calls them.
    Expr own_loads_;             // It holds those that Halide has checked over the whole domain.
    ExprMap<Expr> totals_;
    Sinks sinks_;
};

} // namespace

std::vector<Expr> reductions_to_compute(Algorithm &algorithm, const std::vector<Function> &written, const Expr &e) {
    return find_outermost(e, [&](const Expr &node) {
        const Call *call = as_access(node);
        if (unrolling_of_fold(algorithm, node) > 0)
            return std::ranges::any_of(find_transitive_calls(Function(call->func)),
                                       [&](const auto &entry) { return has_func(written, entry.first); });
        return algorithm.is_inline_reduction(node) ||
               (call != nullptr && call->func.defined() && has_func(written, call->name) &&
                Function(call->func).has_update_definition());
    });
}

bool folds_a_reduction(Algorithm &algorithm, const Function &f) {
    Names within = algorithm.reductions_within(f);
    within.erase(f.name());
    return !within.empty() && !is_like_a_product(algorithm, f);
}

Sinks match_sinks(Algorithm &algorithm, const std::vector<Function> &written) {
    return SinkMatcher(algorithm, written).match();
}

} // namespace sylvite::backend
