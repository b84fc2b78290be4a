#include "backend/routes/contraction/match.h"

#include "backend/algorithm/streaming.h"
#include "backend/routes/contraction/dependent_folds.h"
#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/neighbours.h"
#include "backend/routes/contraction/operands.h"
#include "backend/routes/contraction/runs.h"
#include "backend/routes/contraction/scatter.h"
#include "backend/routes/contraction/sides.h"
#include "backend/routes/contraction/summed_part.h"

#include <bit>
#include <span>

namespace sylvite::backend {
namespace {

Expr offset_by(const Expr &e, const Expr &min) {
    return is_const_zero(min) ? e : e + min;
}

class Matcher {
public:
    Matcher(Algorithm &algorithm, const std::vector<Function> &written, Precision precision)
        : algorithm_(algorithm), precision_(precision), sinks_(match_sinks(algorithm, written)) {
        c_.output = written[0];
        c_.written = written;
        c_.inlined = sinks_.inlined;
        c_.checks = sinks_.checks;
        c_.is_whole = sinks_.is_whole;
    }

    Contraction match() {
        std::vector<Expr> all;
        for (const ContractionOutput &output : sinks_.outputs) all.push_back(output.value);
        for (const DomainFold &fold : sinks_.folds) all.push_back(fold.fold.term);
        if (sinks_.maximum) all.push_back(sinks_.maximum->term);
        for (const Expr &call : reductions_in(bundled(all))) add_use(call);
        require(sums_.size() <= abi::max_products, "`", plain_name(c_.output.name()), "` uses ", sums_.size(),
                " reductions; a kernel computes one sum, or two that share an operand");
        c_.repeats_work = sums_.size() == 2 && overlap(sums_[0].call.as<Call>(), sums_[1].call.as<Call>());
        std::vector<Expr> factors;
        for (const Sum &sum : sums_)
            factors.insert(factors.end(), sum.factors.varying.begin(), sum.factors.varying.end());
        std::vector<Expr> limits = conjuncts_of(sums_.empty() ? const_true() : sums_[0].condition);
        std::erase_if(limits, [&](const Expr &clause) { return !uses(clause, reduced_names()); });
        sides_ = choose_sides(algorithm_, sinks_.domain, factors, reduced_names(), all_of(limits));
        for (const DomainFold &fold : sinks_.folds) leave_unfolded_to_batch(fold);
        name_axes();

        std::vector<std::vector<Expr>> of_sums;
        for (const Sum &sum : sums_) of_sums.push_back(children(to_axes(bundled(sum.factors.varying))));
        if (sides_.group.defined()) c_.group = to_axes(sides_.group);
        add_operands(algorithm_, c_, of_sums, precision_);
        c_.summed = summed_part(algorithm_, c_, to_axes(sums_[0].condition));
        for (const Use &use : uses_) take_use(use);
        for (const DomainFold &fold : sinks_.folds) take_fold(fold);
        for (ProductFold &fold : c_.folds) finish_fold(fold);
        for (const ContractionOutput &output : sinks_.outputs) take_output(output);
        c_.maximum = sinks_.maximum;
        if (c_.maximum) c_.maximum->term = from_sums(c_.maximum->term);
        require(!c_.maximum || c_.folds.empty(),
                "a kernel that takes the maximum of the whole product takes no other fold");
        return c_;
    }

private:
    struct Sum {
        Expr call;
        Factors factors;
        Expr condition;
    };

    /// A call to a sum, perhaps at another column.
    struct Use {
        Expr call;
        size_t sum;
        std::optional<NearbyColumn> nearby;
    };

    [[nodiscard]] std::vector<Expr> reductions_in(const Expr &e) const {
        return reductions_to_compute(algorithm_, c_.written, e);
    }

    [[nodiscard]] Names reduced_names() const {
        Names names;
        for (const DomainAxis &axis : reduced_) names.insert(axis.var);
        return names;
    }

    [[nodiscard]] bool overlap(const Call *a, const Call *b) const {
        constexpr int64_t nearby = 64;
        Bindings next;
        for (const DomainAxis &axis : sinks_.domain) next[axis.var] = variable(axis.var) + 1;
        return a->name == b->name && std::ranges::equal(a->args, b->args, [&](const Expr &own, const Expr &other) {
                   const auto distance = as_const_int(simplify(other - own)),
                              step = as_const_int(simplify(substitute(next, own) - own));
                   return distance == 0 ||
                          (distance && step.value_or(0) != 0 && *distance % *step == 0 && std::abs(*distance) < nearby);
               });
    }

    void add_use(const Expr &call) {
        const auto *access = call.as<Call>();
        const DomainAxis &column = sinks_.domain.at(0);
        Use use{call, 0, std::nullopt};
        std::vector<Expr> own = access->args;
        if (std::ranges::count_if(own, [&](const Expr &e) { return uses(e, {column.var}); }) == 1)
            for (Expr &coordinate : own) {
                if (!uses(coordinate, {column.var})) continue;
                use.nearby = as_nearby_column(coordinate, column.var, column.min, column.extent);
                if (use.nearby) coordinate = variable(column.var);
            }
        const Expr plain = Call::make(Function(access->func), own, access->value_index);
        use.sum =
            std::ranges::find_if(sums_, [&](const Sum &sum) { return graph_equal(sum.call, plain); }) - sums_.begin();
        if (use.sum == sums_.size()) add_sum(plain);
        uses_.push_back(use);
    }

    /// Codes and their scales may each clamp one loaded index to their own extent, but must then agree.
    Expr with_one_clamp_for_each_index(const Expr &term) {
        const auto is_clamp = [&](const Expr &e) {
            const auto *lower = e.as<Max>();
            const auto *upper = lower != nullptr ? lower->a.as<Min>() : nullptr;
            return upper != nullptr && e.type() == Int(32) && has_access(upper->a) &&
                   !uses(upper->a, reduced_names()) && is_known_to_host(upper->b) && is_known_to_host(lower->b);
        };
        ExprMap<Expr> same;
        for (const Expr &own : find_outermost(term, is_clamp)) {
            const Expr upper = children(own)[0], first = clamps_.emplace(children(upper)[0], own).first->second;
            if (graph_equal(first, own)) continue;
            same[own] = first;
            c_.checks.emplace_back(
                children(own)[1] == children(first)[1] && children(upper)[1] == children(children(first)[0])[1],
                concat("the index ", quoted(children(upper)[0]), " must be clamped to the same range for each buffer"));
        }
        return algorithm_.replace(term, same);
    }

    void add_sum(const Expr &call) {
        const Reduction reduction = match_reduction(algorithm_, call, Where::allowed);
        const std::string name = plain_name(reduction.func.name());
        require(reduction.fold == Fold::sum, "`", name, "` is a max or a min; tensor cores compute sums");
        require(call.type().bits() == 32, "`", name, "` sums in ", call.type(),
                "; tensor cores sum in float32 or int32, so cast each operand to one of those");
        if (sums_.empty()) {
            c_.sum_type = call.type();
            for (const ReductionVariable &r : reduction.domain) reduced_.push_back({r.var, r.min, r.extent});
        }
        require(call.type() == c_.sum_type && std::ranges::equal(reduction.domain, reduced_,
                                                                 [](const auto &own, const auto &first) {
                                                                     return can_prove(own.extent == first.extent);
                                                                 }),
                "`", name, "` has another type or number of terms than the other sum; use one RDom for both");
        Bindings alike;
        for (size_t i = 0; i < reduced_.size(); i++)
            alike[reduction.domain[i].var] = offset_by(variable(reduced_[i].var), reduction.domain[i].min);
        const Expr term = with_one_clamp_for_each_index(algorithm_.bind(remove_likelies(reduction.term), alike));
        const Expr condition = algorithm_.bind(remove_likelies(reduction.condition), alike);
        require(sums_.empty() || graph_equal(condition, sums_[0].condition), "`", name,
                "` has other where() clauses than the other sum; use one RDom for both");
        const auto is_computed_here = [&](const Expr &e) {
            return algorithm_.is_inline_reduction(e) ||
                   (as_access(e) != nullptr && has_func(c_.written, e.as<Call>()->name));
        };
        if (const std::vector<Expr> nested =
                find_outermost(bundled({term, reduction.initial, condition}), is_computed_here);
            !nested.empty())
            refuse("the term of `", name, "` holds the reduction ", quoted(nested[0]),
                   "; give that Func compute_root()");
        c_.inlined.insert(reduction.func.name());
        sums_.push_back({call, split_factors(term, reduced_names()), condition});
        require(sums_.back().factors.varying.size() >= 2, "the term ", quoted(term), " has ",
                sums_.back().factors.varying.size(),
                " operands that vary along the RDom; tensor cores need a product of 2, each cast before it is "
                "multiplied, with any select inside it");
    }

    /// The reduced axes take the order in which a's main load has them.
    void order_reduced_axes() {
        const auto place_in = [](const Expr &access, const DomainAxis &axis) {
            const std::vector<Expr> &coordinates = access.as<Call>()->args;
            return std::ranges::find_if(coordinates, [&](const Expr &e) { return uses(e, {axis.var}); }) -
                   coordinates.begin();
        };
        const auto count_in = [&](const Expr &access) {
            return std::ranges::count_if(reduced_, [&](const DomainAxis &axis) { return uses(access, {axis.var}); });
        };
        std::vector<Expr> of_a = sums_[0].factors.varying;
        std::erase_if(of_a, [&](const Expr &factor) { return uses(factor, {sides_.n[0].var}); });
        const std::vector<Expr> loads = find_outermost(bundled(of_a), as_access);
        if (loads.empty()) return;
        const Expr main_load = std::ranges::max(loads, {}, count_in);
        std::ranges::stable_sort(reduced_, {}, [&](const DomainAxis &axis) { return place_in(main_load, axis); });
    }

    static bool fits_tile(const DomainFold &fold) {
        const int64_t size = as_const_int(fold.first_extent).value_or(0);
        return size >= 8 && size <= 128 && std::has_single_bit(static_cast<uint64_t>(size));
    }

    /// Once n's other axes are batches, a fold that is too long for a block takes whole rows, and a block can't run
    /// past its axis's end.
    void leave_unfolded_to_batch(const DomainFold &fold) {
        if (!fold.along.contains(sides_.n[0].var)) return;
        const bool has_whole_blocks = fold.block > 0 ? can_prove(sides_.n[0].extent % static_cast<int>(fold.block) == 0)
                                                     : fold.along.size() == 1 && fits_tile(fold);
        if (has_whole_blocks) return;
        const auto unfolded = std::ranges::stable_partition(
            sides_.n, [&](const DomainAxis &axis) { return fold.along.contains(axis.var); });
        sides_.batch.insert(sides_.batch.end(), unfolded.begin(), unfolded.end());
        sides_.n.erase(unfolded.begin(), unfolded.end());
    }

    void name_list(AxisList &list, std::span<const DomainAxis> axes) {
        for (const DomainAxis &axis : axes) list.extents.push_back(axis.extent);
        for (size_t i = 0; i < axes.size(); i++) axes_[axes[i].var] = offset_by(variable(list.part(i)), axes[i].min);
        if (list.is_nested())
            c_.checks.emplace_back(list.size() <= INT32_MAX,
                                   concat("the dimensions that `", plain_name(c_.output.name()),
                                          "` multiplies as one may have at most ", INT32_MAX, " elements together"));
    }

    void name_axes() {
        order_reduced_axes();
        for (DomainAxis &axis : reduced_) axis.min = 0; // The terms have it already.
        name_list(c_.m, sides_.m);
        name_list(c_.n, sides_.n);
        name_list(c_.k, reduced_);
        // The last batch dimension takes all that are left. A group needs one for itself.
        const size_t most = abi::max_batch_dims - (sides_.group.defined() ? 1 : 0);
        for (size_t d = 0; d < std::min(sides_.batch.size(), most); d++)
            name_list(c_.batch.emplace_back(AxisList{axis::batch(d), {}}),
                      std::span(sides_.batch).subspan(d, d + 1 < most ? 1 : std::dynamic_extent));
    }

    Expr to_axes(const Expr &e) { return algorithm_.bind(e, axes_); }
    Expr from_sums(const Expr &e) { return to_axes(algorithm_.replace(e, values_)); }

    /// Gives a call its value, in terms of the kernel's raw sums.
    void take_use(const Use &use) {
        size_t index = use.sum;
        if (use.nearby) {
            const std::string name = plain_name(use.call.as<Call>()->name);
            require(sides_.n[0].var == sinks_.domain[0].var, "`", name,
                    "` is used at other coordinates of a dimension that both operands have; give it compute_root()");
            index = sums_.size() + c_.neighbours.size();
            c_.neighbours.push_back(use.nearby->neighbour);
            c_.neighbours.back().product = use.sum;
            c_.checks.emplace_back(use.nearby->holds,
                                   concat("`", plain_name(c_.output.name()), "` must cover whole runs of the ",
                                          use.nearby->neighbour.period, " columns that `", name, "` is read within"));
        }
        const Reduction reduction = match_reduction(algorithm_, use.call, Where::allowed);
        Names reduced;
        for (const ReductionVariable &r : reduction.domain) reduced.insert(r.var);
        Expr value = c_.sum(index);
        // An empty sum is 0 even if a scale that was inside it is infinite.
        for (const Expr &scale : split_factors(reduction.term, reduced).constant)
            value *= is_const(scale) ? scale : select(has_any_terms(c_), scale, make_zero(scale.type()));
        values_[use.call] = is_const_zero(reduction.initial) ? value : reduction.initial + value;
    }

    [[nodiscard]] bool uses_totals(const Expr &e, Cover cover) const {
        return std::ranges::any_of(c_.folds, [&](const ProductFold &fold) {
            return fold.cover == cover && uses(e, {fold.total.as<Variable>()->name});
        });
    }

    void take_fold(const DomainFold &given) {
        Names along_n;
        for (const DomainAxis &axis : sides_.n) along_n.insert(axis.var);
        ProductFold fold = given.fold;
        fold.term = algorithm_.replace(fold.term, results_);
        const std::string remedy = "; give the sum compute_root(), and fold that in a row_kernel()";
        const int64_t size = as_const_int(given.first_extent).value_or(0);
        if (given.block > 0 || given.along != along_n) {
            require(given.along == Names{sides_.n[0].var}, "`", given.name,
                    "` folds other dimensions than the output's inner ones", remedy);
            require(fits_tile(given) && (c_.block_columns == 0 || c_.block_columns == size), "the blocks of `",
                    given.name, "` have ", quoted(given.first_extent),
                    " columns, but must have 8, 16, 32, 64 or 128, like the kernel's other blocks", remedy);
            c_.block_columns = static_cast<int>(size);
            fold.cover = Cover::block;
            const Expr columns = c_.n.extents[0];
            if (c_.n.is_nested())
                c_.checks.emplace_back(given.block > 0 ? columns % c_.block_columns == 0 : columns == c_.block_columns,
                                       concat("the blocks of `", given.name, "` must end where `",
                                              plain_name(c_.output.name()), "` does"));
        }
        if (!uses_totals(fold.term, Cover::row)) return c_.folds.push_back(fold);

        const std::string needs = concat("`", given.name, "` needs a whole row's fold first");
        require(fold.cover == Cover::row, needs, remedy);
        std::vector<std::string> columns;
        for (const DomainAxis &axis : sides_.n) columns.push_back(axis.var);
        try {
            results_[fold.total] = add_dependent_fold(algorithm_, fold, columns, c_.folds);
        } catch (const BuildError &error) {
            refuse(needs, ": ", error.what(), ". Otherwise,", remedy.substr(1));
        }
    }

    /// Puts it in the kernel's terms, and finds whether it takes only one column of each row.
    void finish_fold(ProductFold &fold) {
        fold.term = from_sums(fold.term);
        const auto *choice = fold.term.as<Select>();
        if (fold.cover != Cover::row || fold.fold != Fold::sum || choice == nullptr ||
            !is_const_zero(choice->false_value) || c_.n.is_nested())
            return;
        const Expr n = variable(axis::n);
        std::vector<Expr> conditions = conjuncts_of(choice->condition);
        const auto is_n = [&](const Expr &e) { return equal(e, n) || equal(e, cast<int64_t>(n)); };
        for (Expr &condition : conditions) {
            const auto *test = condition.as<EQ>();
            if (test == nullptr || !(is_n(test->a) || is_n(test->b))) continue;
            const Expr column = is_n(test->a) ? test->b : test->a;
            if (uses(column, {axis::n}) || uses(column, sum_names()) || uses_totals(column, Cover::block)) continue;
            // In 32 bits it is loaded ahead of time.
            fold.only_column = column.type() == Int(32) ? column : cast<int>(clamp(column, -1, INT32_MAX));
            condition = n == fold.only_column;
            fold.term = Select::make(all_of(conditions), choice->true_value, choice->false_value);
            return;
        }
    }

    [[nodiscard]] Names sum_names() const {
        Names sums;
        for (size_t i = 0; i < sums_.size() + c_.neighbours.size(); i++) sums.insert(axis::sum(i));
        return sums;
    }

    void take_output(const ContractionOutput &given) {
        const std::string name = plain_name(given.access.as<Call>()->name);
        const auto is_column = [&](const Expr &coordinate) { return equal(coordinate, variable(sides_.n[0].var)); };
        ContractionOutput output{to_axes(given.access), from_sums(algorithm_.replace(given.value, results_)),
                                 Cover::element, to_axes(given.inside)};
        output.is_scatter = given.is_scatter;
        if (given.is_scatter)
            output.takes_whole_runs = sides_.n[0].var == sinks_.domain[0].var ? given.takes_whole_runs : const_false();
        if (!given.is_scatter && std::ranges::none_of(given.access.as<Call>()->args, is_column))
            output.cover = uses(output.access, c_.n.names()) ? Cover::block : Cover::row;
        // A row's output is written apart, so leaving some of it out need not slow the tiles.
        if (output.cover == Cover::row) {
            output.value = algorithm_.bind(output.value, {{axis::is_whole, given.is_whole && sinks_.is_whole}});
        } else if (!is_const(given.is_whole)) {
            c_.is_whole = c_.is_whole && given.is_whole;
        }
        require(output.cover == Cover::row
                    ? !uses_totals(output.value, Cover::block) && !uses(output.value, sum_names())
                    : !uses_totals(output.value, Cover::row) &&
                          (output.cover == Cover::element || c_.block_columns > 0),
                "`", name,
                "` needs a whole row's fold for each of its columns; give the sum compute_root(), and fold that in a "
                "row_kernel()");
        require(output.cover != Cover::element || output.value.type().bits() <= 32, "`", name,
                "` must have at most 32 bits, not ", output.value.type().bits());
        require(reductions_in(output.value).empty(), "the epilogue ", quoted(output.value),
                " holds another reduction; give that Func compute_root()");
        c_.outputs.push_back(output);
    }

    Algorithm &algorithm_;
    Precision precision_;
    Sinks sinks_;
    std::vector<DomainAxis> reduced_;
    std::vector<Sum> sums_;
    std::vector<Use> uses_;
    Sides sides_;
    Bindings axes_;
    ExprMap<Expr> values_, clamps_;
    ExprMap<Expr> results_; // Of the folds that became others.
    Contraction c_;
};

/// The inline sums that `f` needs, without the folds of them; or `f`, if it is such a sum.
Names sums_within(Algorithm &algorithm, const Function &f) {
    if (f.has_update_definition() && !is_scatter(f) && !folds_a_reduction(algorithm, f)) return {f.name()};
    Names sums;
    for (const Expr &value : algorithm.expand_all(f))
        for (const Expr &call : reductions_to_compute(algorithm, {}, value))
            if (call.as<Call>()->name != f.name()) sums.merge(sums_within(algorithm, Function(call.as<Call>()->func)));
    return sums;
}

/// The stored Funcs that need any of the sums, or any other that one of those Funcs needs.
std::vector<Function> users_of(Algorithm &algorithm, Names sums) {
    std::vector<Function> users;
    for (size_t known = 0; std::exchange(known, sums.size()) < sums.size();) {
        users.clear();
        for (const Function &f : algorithm.funcs()) {
            Names own = algorithm.is_stored(f) ? sums_within(algorithm, f) : Names();
            if (std::ranges::none_of(own, [&](const std::string &name) { return sums.contains(name); })) continue;
            users.push_back(f);
            sums.merge(own);
        }
    }
    return users;
}

} // namespace

Function contraction_output(Algorithm &algorithm, const Function &sum) {
    const std::string name = plain_name(sum.name());
    require(std::ranges::any_of(algorithm.funcs(), [&](const Function &f) { return f.same_as(sum); }), "`", name,
            "` is not part of this pipeline");
    const Names sums = sums_within(algorithm, sum);
    require(!sums.empty(), "`", name, "` holds no sum; name the Func with the `+=`, or one that calls sum()");
    const std::vector<Function> users = users_of(algorithm, sums);
    if (users.empty())
        refuse("no stored Func is pointwise in `", name, "`; give it, or a Func after it, compute_root()");
    // One that has a value for each of the product's comes first, and then the one that takes most folds of it.
    return std::ranges::max(users, {}, [&](const Function &f) {
        const std::vector<Expr> calls = reductions_to_compute(algorithm, {}, bundled(algorithm.expand_all(f)));
        const auto is_sum = [&](const Expr &call) {
            return !folds_a_reduction(algorithm, Function(call.as<Call>()->func));
        };
        const auto spans = [&](const Expr &call) {
            return is_sum(call) && f.dimensions() >= std::ssize(call.as<Call>()->args);
        };
        const bool is_pointwise = !f.has_update_definition() && std::ranges::any_of(calls, spans);
        const auto is_other_user = [&](const Expr &e) {
            return as_access(e) != nullptr && e.as<Call>()->name != f.name() && has_func(users, e.as<Call>()->name);
        };
        const bool builds_on_another = !is_pointwise && contains(bundled(algorithm.expand_all(f)), is_other_user);
        const bool folds = !is_pointwise && !std::ranges::all_of(calls, is_sum);
        return std::tuple(!is_scatter(f), is_pointwise, f.dimensions(), builds_on_another, folds ? calls.size() : 0);
    });
}

Contraction match_contraction(Algorithm &algorithm, const Function &output, const MatchOptions &options) {
    std::vector<Function> written = {output};
    if (algorithm.is_stored(output))
        for (const Function &user : users_of(algorithm, sums_within(algorithm, output)))
            if (!user.same_as(output)) written.push_back(user);
    Contraction best = Matcher(algorithm, written, options.precision).match();

    // No other kernel may run between the outputs, so only the very next stored Funcs can join them.
    size_t passed = 0;
    for (const Function &f : options.may_adopt ? algorithm.funcs() : std::vector<Function>()) {
        const bool is_written = has_func(written, f.name());
        passed += is_written ? 1 : 0;
        if (is_written || passed < written.size() || !algorithm.is_stored(f)) continue;
        if (!options.may_adopt(f)) break;
        written.push_back(f);
        passed++;
        try {
            const Contraction larger = Matcher(algorithm, written, options.precision).match();
            if (larger.products() > best.products() || larger.maximum.has_value() != best.maximum.has_value()) break;
            best = larger;
        } catch (const BuildError &) {
            break;
        }
    }
    return best;
}

} // namespace sylvite::backend
