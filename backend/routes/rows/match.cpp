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
            require(f.outputs() == 1 && !f.has_extern_definition(), "`", plain_name(f.name()),
                    "` must be one value, not a Tuple or an extern stage");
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
        add_output(*anchor_, choose_axes(*anchor_));
        for (const Function &f : members_)
            if (!f.same_as(*anchor_)) add_output(f, coordinates_of(f));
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

    /// Blocks count from 0, and an output along the row starts where the row's reductions do.
    Expr first_coordinate(const Function &f, int dimension, const std::vector<Expr> &calls, bool is_column) {
        const auto is_block = [&](const Expr &e) { return block_size(e, f.args()[dimension]) > 0; };
        if (std::ranges::any_of(calls, [&](const Expr &call) { return contains(call, is_block); })) return 0;
        return is_column && !calls.empty() ? match_reduction(algorithm_, calls[0]).domain[0].min
                                           : algorithm_.min_of(f, dimension);
    }

    /// The column is the dimension that the reductions don't depend on, or only by blocks.
    Bindings choose_axes(const Function &f) {
        const Expr value = inline_members(call_at_own_args(f));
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
        for (const Expr &e : reductions_in(inline_members(call_at_own_args(f)))) {
            const auto *call = e.as<Call>();
            for (size_t d = 0; first_args_.contains(call->name) && d < call->args.size(); d++)
                if (const auto *var = call->args[d].as<Variable>(); var != nullptr && axes.contains(var->name))
                    axes[var->name] = first_args_.at(call->name)[d];
        }
        return axes;
    }

    void add_output(const Function &f, const Bindings &axes) {
        const Expr access = algorithm_.bind(call_at_own_args(f), axes);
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
            if (!totals_.contains(call)) add_reduction(call);
        return algorithm_.replace(e, totals_);
    }

    void add_reduction(const Expr &call) {
        const Reduction reduction = match_reduction(algorithm_, call);
        const std::string name = plain_name(reduction.func.name());
        require(call.type().bits() == 32, "`", name, "` is a ", call.type(), "; reduce in float, int32 or uint32");
        first_args_.emplace(reduction.func.name(), call.as<Call>()->args);

        const bool by_blocks = uses(call, {axis::column});
        const Expr term =
            resolve(inline_members(by_blocks ? term_of_blocks(reduction, call.as<Call>()) : term_of_row(reduction)));
        const Span span = !by_blocks ? Span::row : reduction.domain.size() == 1 ? Span::run : Span::tile;
        int level = 0;
        for (const RowReduction &earlier : chain_.reductions)
            if (uses(term, {earlier.total.as<Variable>()->name}))
                level = std::max(level, earlier.level + (earlier.span == Span::run ? 0 : 1));
        if (span != Span::run) chain_.levels = std::max(chain_.levels, level + 1);

        const Expr total = variable(concat("rows.total_", chain_.reductions.size()), call.type());
        chain_.reductions.push_back({name, total, reduction.fold, term, reduction.domain[0].extent, span, level});
        const Expr initial = resolve(inline_members(reduction.initial));
        totals_[call] = reduction.fold == Fold::maximum   ? Max::make(initial, total)
                        : reduction.fold == Fold::minimum ? Min::make(initial, total)
                        : is_const_zero(initial)          ? total
                                                          : Add::make(initial, total);
    }

    Expr term_of_row(const Reduction &reduction) {
        const std::string name = plain_name(reduction.func.name());
        require(reduction.domain.size() == 1, "`", name, "` reduces over ", reduction.domain.size(),
                " dimensions; reduce along each row, and then over the rows in a second row_kernel()");
        const ReductionVariable &var = reduction.domain[0];
        if (!chain_.columns.defined()) chain_.columns = var.extent;
        chain_.checks.emplace_back(var.extent == chain_.columns,
                                   concat("`", name, "` must reduce over as many columns as `",
                                          plain_name(anchor_->name()), "` and its other reductions have"));
        return algorithm_.bind(reduction.term, {{var.var, is_const_zero(var.min) ? variable(axis::column)
                                                                                 : variable(axis::column) + var.min}});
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

    Algorithm &algorithm_;
    const std::vector<Function> &members_;
    std::optional<Function> anchor_;
    std::map<std::string, std::vector<Expr>> first_args_;
    std::vector<Expr> row_coordinates_;
    ExprMap<Expr> totals_;
    RowChain chain_;
};

} // namespace

RowChain match_rows(Algorithm &algorithm, const std::vector<Function> &outputs) {
    return Matcher(algorithm, outputs).match();
}

} // namespace sylvite::backend
