#include "backend/routes/rows/match.h"

#include "backend/algorithm/buffers.h"

#include <bit>

namespace sylvite::backend {

std::string axis::row(size_t dimension) {
    return concat("rows.row_", dimension);
}

bool RowChain::has(Span span) const {
    return std::ranges::count(reductions, span, &RowReduction::span) > 0;
}

int RowChain::usual_levels() const {
    std::set<int> usual;
    for (const RowReduction &reduction : reductions)
        if (reduction.span != Span::run && is_const_one(reduction.is_wanted)) usual.insert(reduction.level);
    return static_cast<int>(usual.size());
}

Names RowChain::axes() const {
    Names all{axis::column};
    for (size_t d = 0; d < rows.size(); d++) all.insert(axis::row(d));
    return all;
}

namespace {

/// The constant c, if `e` is `name / c`.
int block_size(const Expr &e, const std::string &name) {
    const auto *quotient = e.as<Div>();
    return quotient != nullptr && equal(quotient->a, variable(name))
               ? static_cast<int>(as_const_int(quotient->b).value_or(0))
               : 0;
}

class Matcher {
public:
    Matcher(Algorithm &algorithm, const std::vector<Function> &outputs) : algorithm_(algorithm), members_(outputs) {
        for (const Function &f : members_)
            require(!f.has_extern_definition(), "`", plain_name(f.name()), "` must not be an extern stage");
        // The output with most dimensions names the axes. Among equals it is one that uses the others, or the first.
        for (const Function &f : members_) {
            if (!has_func(algorithm.funcs(), f.name()))
                refuse("`", plain_name(f.name()), "` is not part of this pipeline");
            if (!anchor_ || f.dimensions() > anchor_->dimensions() ||
                (f.dimensions() == anchor_->dimensions() && find_transitive_calls(f).contains(anchor_->name())))
                anchor_ = f;
        }
    }

    RowChain match() {
        if (!anchor_) refuse("it names no Func");
        add_outputs(*anchor_, choose_axes(*anchor_));
        for (const Function &f : members_)
            if (!f.same_as(*anchor_)) add_outputs(f, coordinates_of(f));
        require(
            !chain_.has(Span::tile) || !(chain_.has(Span::row) || chain_.has(Span::run)),
            "a reduction over tiles can't share a kernel with one along rows; give one of them its own row_kernel()");
        require(chain_.columns.defined(), "`", plain_name(anchor_->name()), "` has no dimension to lay threads along");
        // With no output along the row, any of them may be the one that is wanted.
        for (const RowOutput &output : chain_.outputs)
            for (size_t d = 0; chain_.outputs[0].span == Span::row && d < chain_.rows.size(); d++)
                chain_.rows[d] = max(chain_.rows[d], Algorithm::extent_of(output.func, static_cast<int>(d)));
        for (const RowOutput &output : chain_.outputs) check_extents(output);
        return chain_;
    }

private:
    [[nodiscard]] bool is_member(const std::string &name) const { return has_func(members_, name); }

    [[nodiscard]] bool is_reduction(const Expr &e) const {
        const Call *call = as_access(e);
        return algorithm_.is_inline_reduction(e) || (call != nullptr && call->func.defined() && is_member(call->name) &&
                                                     Function(call->func).has_update_definition());
    }

    [[nodiscard]] std::vector<Expr> reductions_in(const Expr &e) const {
        return find_outermost(e, [&](const Expr &node) { return is_reduction(node); });
    }

    /// The kernel's outputs are not in memory yet, so they are worked out wherever they are used.
    Expr inline_members(const Expr &e) {
        ExprMap<Expr> values;
        const auto is_pure_member = [&](const Expr &node) {
            return as_access(node) != nullptr && is_member(node.as<Call>()->name) && !is_reduction(node);
        };
        for (const Expr &access : find_outermost(e, is_pure_member))
            values[access] =
                inline_members(algorithm_.expand(access.as<Call>(), Function(access.as<Call>()->func).definition()));
        return algorithm_.replace(e, values);
    }

    /// All of a member's components, as one Expr.
    Expr values_of(const Function &f) {
        std::vector<Expr> values;
        for (int i = 0; i < f.outputs(); i++) values.push_back(inline_members(call_at_own_args(f, i)));
        return bundled(values);
    }

    /// Blocks count from 0, and an output along the row starts where the row's reductions do.
    Expr first_coordinate(const Function &f, int dimension, const std::vector<Expr> &calls, bool is_column) {
        const auto is_block = [&](const Expr &e) { return block_size(e, f.args()[dimension]) > 0; };
        if (std::ranges::any_of(calls, [&](const Expr &call) { return contains(call, is_block); })) return 0;
        return is_column && !calls.empty() ? domain_of_update(algorithm_, Function(calls[0].as<Call>()->func))[0].min
                                           : algorithm_.min_of(f, dimension);
    }

    /// The column is the dimension that the reductions don't depend on, or only by blocks.
    Bindings choose_axes(const Function &f) {
        const Expr value = values_of(f);
        const std::vector<Expr> calls = reductions_in(value);
        const auto is_column = [&](const std::string &name) {
            return (calls.empty() || uses(value, {name})) && std::ranges::none_of(calls, [&](const Expr &call) {
                       return std::ranges::any_of(call.as<Call>()->args, [&](const Expr &arg) {
                           return uses(arg, {name}) && block_size(arg, name) == 0;
                       });
                   });
        };
        Bindings axes;
        for (int d = 0; d < f.dimensions(); d++) {
            const bool takes_column = !chain_.columns.defined() && is_column(f.args()[d]);
            const Expr along = variable(takes_column ? axis::column : axis::row(chain_.rows.size()));
            const Expr first = first_coordinate(f, d, calls, takes_column);
            axes[f.args()[d]] = is_const_zero(first) ? along : along + first;
            if (!takes_column) row_coordinates_.push_back(axes[f.args()[d]]);
            (takes_column ? chain_.columns : chain_.rows.emplace_back()) = Algorithm::extent_of(f, d);
        }
        require(chain_.rows.size() <= abi::max_row_dims, "`", plain_name(f.name()), "` has ", chain_.rows.size(),
                " dimensions of rows; at most ", abi::max_row_dims, " are supported");
        return axes;
    }

    /// Another output lies where the reductions that it shares do, and otherwise in the same order as the first.
    Bindings coordinates_of(const Function &f) {
        const std::vector<Expr> &anchor = chain_.outputs[0].access.as<Call>()->args;
        require(f.dimensions() == std::ssize(anchor) || f.dimensions() == std::ssize(chain_.rows), "`",
                plain_name(f.name()), "` has ", f.dimensions(), " dimensions, but must have one for each of the rows' ",
                chain_.rows.size(), ", and may have one for the columns");
        Bindings axes;
        for (int d = 0; d < f.dimensions(); d++)
            axes[f.args()[d]] = f.dimensions() == std::ssize(anchor) ? anchor[d] : row_coordinates_[d];
        for (const Expr &e : reductions_in(values_of(f))) {
            const auto *call = e.as<Call>();
            if (!first_args_.contains(call->name)) place_by_blocks(call, axes);
            for (size_t d = 0; first_args_.contains(call->name) && d < call->args.size(); d++)
                if (const auto *var = call->args[d].as<Variable>(); var != nullptr && axes.contains(var->name))
                    axes[var->name] = first_args_.at(call->name)[d];
        }
        return axes;
    }

    /// An output may hold the totals of blocks that no other uses. A block is then as wide as their RDom.
    void place_by_blocks(const Call *reduction, Bindings &axes) {
        const std::vector<ReductionVariable> domain = domain_of_update(algorithm_, Function(reduction->func));
        const auto width = static_cast<int>(as_const_int(simplify(domain[0].extent)).value_or(0));
        for (const Expr &arg : reduction->args)
            if (const auto *var = arg.as<Variable>(); var != nullptr && width > 0 && axes.contains(var->name))
                if (Expr &at = axes.at(var->name); equal(at, variable(axis::column))) at = at / width;
    }

    void add_outputs(const Function &f, const Bindings &axes) {
        for (int i = 0; i < f.outputs(); i++) add_output(f, algorithm_.bind(call_at_own_args(f, i), axes));
    }

    void add_output(const Function &f, const Expr &access) {
        const Expr value = resolve(inline_members(access));
        Span span = Span::row;
        for (const Expr &arg : access.as<Call>()->args)
            if (uses(arg, {axis::column}))
                span = arg.as<Div>() == nullptr ? Span::element : chain_.block_rows > 1 ? Span::tile : Span::run;
        require(span != Span::element || value.type().bits() <= 32, "`", plain_name(f.name()), "` is a ", value.type(),
                "; outputs along the row may have at most 32 bits");
        chain_.outputs.push_back({f, access, value, span});
    }

    /// `e` with each reduction replaced by its total.
    Expr resolve(const Expr &e) {
        for (const Expr &call : reductions_in(e))
            if (!totals_.contains(call))
                totals_[call] = is_tuple_fold(call) ? add_component(call) : add_reduction(call);
        return algorithm_.replace(e, totals_);
    }

    /// One value that is updated by a select counts as a Tuple of one.
    bool is_tuple_fold(const Expr &call) {
        const Function f(call.as<Call>()->func);
        return f.outputs() > 1 || algorithm_.expand(f.update(0).values()[0]).as<Select>() != nullptr;
    }

    Expr add_reduction(const Expr &call) {
        const Reduction reduction = match_reduction(algorithm_, call);
        const Expr total = add_part({reduction.fold, reduction.term}, reduction.domain, call);
        const Expr initial = resolve(inline_members(reduction.initial));
        return folded(reduction.fold, initial, total);
    }

    /// Only the parts of a Tuple's fold that are used join the chain.
    Expr add_component(const Expr &call) {
        const auto *access = call.as<Call>();
        const Expr whole = Call::make(Function(access->func), access->args, 0);
        if (!tuples_.contains(whole)) tuples_[whole].fold = match_tuple_fold(algorithm_, whole);
        const TupleFold &fold = tuples_.at(whole).fold;
        Bindings &totals = tuples_.at(whole).totals;
        const std::function<Expr(const Expr &)> with_totals = [&](const Expr &e) {
            for (FoldPart part : fold.parts) {
                const std::string name = part.total.as<Variable>()->name;
                if (totals.contains(name) || !uses(e, {name})) continue;
                for (Expr *input : part.inputs()) *input = with_totals(*input);
                part.is_wanted = with_totals(part.is_wanted);
                totals[name] = add_part(part, fold.domain, call);
            }
            return algorithm_.bind(e, totals);
        };
        const Expr value = resolve(inline_members(with_totals(fold.values[access->value_index])));
        chain_.tuple_values.insert(value);
        return value;
    }

    /// Returns its total.
    Expr add_part(FoldPart part, const std::vector<ReductionVariable> &domain, const Expr &call) {
        const std::string name = plain_name(call.as<Call>()->name);
        const Type type = part.term.type();
        require(type.bits() == 32 || std::holds_alternative<Selection>(part.fold), "`", name, "` is a ", type,
                "; reduce in float, int32 or uint32");
        first_args_.emplace(call.as<Call>()->name, call.as<Call>()->args);

        const bool by_blocks = uses(call, {axis::column});
        if (by_blocks) {
            require(std::holds_alternative<Fold>(part.fold), "`", name,
                    "` varies along the row, where only sums, maxima and minima may; give it compute_root()");
            part.term = term_of_blocks(
                {Function(call.as<Call>()->func), std::get<Fold>(part.fold), {}, part.term, domain}, call.as<Call>());
        } else {
            const Bindings column = column_of_row(name, domain);
            for (Expr *input : part.inputs()) *input = algorithm_.bind(*input, column);
        }
        for (Expr *input : part.inputs()) *input = resolve(inline_members(*input));

        const Span span = !by_blocks ? Span::row : domain.size() == 1 ? Span::run : Span::tile;
        int level = 0;
        for (const RowReduction &earlier : chain_.reductions)
            for (const Expr *input : part.inputs())
                if (uses(*input, {earlier.total.as<Variable>()->name}))
                    level = std::max(level, earlier.level + (earlier.span == Span::run ? 0 : 1));
        if (span != Span::run) chain_.levels = std::max(chain_.levels, level + 1);

        part.total = variable(concat("rows.total_", chain_.reductions.size()), type);
        chain_.reductions.push_back({part, name, domain[0].extent, span, level});
        return part.total;
    }

    /// The RVar, in terms of the column.
    Bindings column_of_row(const std::string &name, const std::vector<ReductionVariable> &domain) {
        require(domain.size() == 1, "`", name, "` reduces over ", domain.size(),
                " dimensions; reduce along each row, and then over the rows in a second row_kernel()");
        const ReductionVariable &var = domain[0];
        if (!chain_.columns.defined()) chain_.columns = var.extent;
        chain_.checks.emplace_back(var.extent == chain_.columns,
                                   concat("`", name, "` must reduce over as many columns as `",
                                          plain_name(anchor_->name()), "` and its other reductions have"));
        return {{var.var, is_const_zero(var.min) ? variable(axis::column) : variable(axis::column) + var.min}};
    }

    /// Each coordinate of the term must be `block * size + r`. For a max or a min it may be clamped to the last.
    Expr term_of_blocks(const Reduction &reduction, const Call *call) {
        const std::string name = plain_name(reduction.func.name());
        const std::string rule = concat("`", name,
                                        "` varies along the row, so it must reduce aligned blocks: call it at column / "
                                        "W, or at column / W and row / H, "
                                        "over an RDom of that constant size, and read at block * W + r");
        require(reduction.domain.size() <= std::min<size_t>(2, 1 + chain_.rows.size()), rule);
        Expr term = reduction.term;
        std::array<int, 2> sizes = {0, 1};
        for (size_t d = 0; d < reduction.domain.size(); d++) {
            const ReductionVariable &var = reduction.domain[d];
            const std::string along = d == 0 ? axis::column : axis::row(0);
            const Expr extent = d == 0 ? chain_.columns : chain_.rows[0];
            const int size = sizes.at(d) = static_cast<int>(as_const_int(var.extent).value_or(0));
            require(
                is_const_zero(var.min) && size > 0 &&
                    std::ranges::any_of(call->args, [&](const Expr &arg) { return block_size(arg, along) == size; }),
                rule);

            const auto is_index = [&](const Expr &e) {
                return e.as<Add>() != nullptr && e.type() == Int(32) && !has_access(e) &&
                       can_prove(algorithm_.bind(e, {{var.var, variable("r")}}) ==
                                 variable(along) / size * size + variable("r"));
            };
            const auto is_clamped = [&](const Expr &e) {
                return e.as<Min>() != nullptr && reduction.fold != Fold::sum && is_index(e.as<Min>()->a);
            };
            ExprMap<Expr> indices;
            for (const Expr &index :
                 find_outermost(term, [&](const Expr &e) { return is_index(e) || is_clamped(e); })) {
                indices[index] = variable("rows.own_index");
                chain_.checks.emplace_back(
                    is_clamped(index) ? index.as<Min>()->b == extent - 1 : extent % size == 0,
                    concat("the blocks of `", name, "` must end where `", plain_name(anchor_->name()), "` does"));
            }
            term = algorithm_.replace(term, indices);
            require(!uses(term, {var.var}), rule);
            term = algorithm_.bind(term, {{"rows.own_index", variable(along)}});
        }
        require(std::has_single_bit(static_cast<unsigned>(sizes[0])), "the blocks of `", name, "` are ", sizes[0],
                " wide; use a power of two");
        require(chain_.block_columns == 0 || sizes == std::array{chain_.block_columns, chain_.block_rows},
                "the blocks of `", name, "` differ in size from the kernel's other blocks");
        std::tie(chain_.block_columns, chain_.block_rows) = std::tuple_cat(sizes);
        return term;
    }

    /// Outputs along the row must have the kernel's size, and others may be smaller. An empty one is left out.
    void check_extents(const RowOutput &output) {
        const std::vector<Expr> &args = output.access.as<Call>()->args;
        Bindings last{{axis::column, chain_.columns - 1}};
        for (size_t d = 0; d < chain_.rows.size(); d++) last[axis::row(d)] = chain_.rows[d] - 1;
        Bindings first;
        for (const std::string &name : chain_.axes()) first[name] = 0;
        Expr fits = const_true();
        for (int d = 0; d < std::ssize(args); d++) {
            const Expr extent = Algorithm::extent_of(output.func, d), min = algorithm_.bind(args[d], first);
            const Expr full = algorithm_.bind(args[d], last) + 1 - min;
            fits = fits && algorithm_.min_of(output.func, d) == min &&
                   (output.span == Span::element ? extent == full : extent <= full);
        }
        if (!args.empty()) fits = fits || Algorithm::extent_of(output.func, 0) == 0;
        chain_.checks.emplace_back(fits, concat("the shape of `", plain_name(output.func.name()),
                                                "` must match that of `", plain_name(anchor_->name()),
                                                "`, and both must start where the row's reductions do"));
    }

    struct MatchedTuple {
        TupleFold fold;
        Bindings totals; // The chain's, for those of its parts that have joined.
    };

    Algorithm &algorithm_;
    const std::vector<Function> &members_;
    std::optional<Function> anchor_;
    std::map<std::string, std::vector<Expr>> first_args_;
    std::vector<Expr> row_coordinates_;
    ExprMap<Expr> totals_;
    ExprMap<MatchedTuple> tuples_;
    RowChain chain_;
};

} // namespace

RowChain match_rows(Algorithm &algorithm, const std::vector<Function> &outputs) {
    return Matcher(algorithm, outputs).match();
}

} // namespace sylvite::backend
