#include "backend/routes/chain/match.h"

#include "abi/chain_params.h"
#include "backend/algorithm/buffers.h"
#include "backend/algorithm/builtins.h"
#include "backend/routes/chain/sharing.h"
#include "backend/routes/contraction/factors.h"

namespace sylvite::backend {
namespace {

Expr unwidened(const Expr &e) {
    const auto *conversion = e.as<Cast>();
    return conversion != nullptr && e.type() == Float(32) ? conversion->value : Expr();
}

bool is_half_float(const Expr &e) {
    return e.defined() && e.type().is_float() && e.type().bits() == 16;
}

/// A factor in a 16-bit type that holds it exactly. `usual` serves those that fit either.
Expr as_operand(const Expr &factor, Type usual) {
    Expr narrow = unwidened(factor);
    if (is_half_float(narrow)) return narrow;
    require(decoded_format(factor) || (narrow.defined() && narrow.type().bits() == 8), "the factor ", quoted(factor),
            " is neither BF16, FP16 nor 8 bits wide; cast it to 16 bits, and that to float");
    return Cast::make(usual, factor);
}

class ChainMatcher {
public:
    ChainMatcher(Algorithm &algorithm, const std::vector<Function> &outputs)
        : algorithm_(algorithm), outputs_(outputs), first_(outputs[0]) {}

    Chain match() {
        for (const Function &f : outputs_)
            require(f.outputs() == 1 && f.output_types()[0].bits() <= 32 && !f.output_types()[0].is_bool(), "`",
                    plain_name(f.name()), "` must have one value, a number of at most 32 bits");
        find_column();
        for (const Function &f : outputs_) add_output(f);
        require(chain_.value.defined(), no_product());
        share_mask();
        arrange_rows(algorithm_, chain_, firsts_);
        return chain_;
    }

private:
    [[nodiscard]] std::string no_product() const {
        return concat("`", plain_name(first_.name()),
                      "` has no sum of weights times values, whose weights come from a product");
    }

    [[nodiscard]] std::vector<Expr> reductions_in(const Expr &e) const {
        return find_outermost(e, [&](const Expr &node) { return algorithm_.is_inline_reduction(node); });
    }

    Expr value_at(const Function &f, const std::vector<Expr> &coordinates) {
        Expr access = Call::make(f, coordinates);
        return f.has_update_definition() ? access : algorithm_.expand(access.as<Call>(), f.definition());
    }

    /// The dimension of the first output that some sum varies along, but not the product within that sum.
    void find_column() {
        const std::vector<Expr> own = call_at_own_args(first_).as<Call>()->args;
        const Expr value = value_at(first_, own);
        for (const Expr &call : first_.has_update_definition() ? std::vector{value} : reductions_in(value)) {
            const Reduction reduction = match_reduction(algorithm_, call, Where::allowed);
            const std::vector<Expr> nested = reductions_in(reduction.term);
            for (int d = 0; d < first_.dimensions() && !nested.empty() && column_ < 0; d++) {
                const auto varies = [&](const Expr &e) { return uses(e, {first_.args()[d]}); };
                const auto is_value = [&](const Expr &e) {
                    return as_access(e) != nullptr && varies(e) && uses(e, {reduction.domain[0].var});
                };
                if (std::ranges::none_of(nested, varies) && contains(reduction.term, is_value)) column_ = d;
            }
        }
        require(column_ >= 0, no_product());
        require(first_.dimensions() >= 2 && first_.dimensions() <= abi::max_chain_dims + 1, "`",
                plain_name(first_.name()), "` has ", first_.dimensions(), " dimensions, but must have from 2 to ",
                abi::max_chain_dims + 1);
        chain_.value_size = Algorithm::extent_of(first_, column_);
        for (int d = 0; d < first_.dimensions(); d++) {
            if (d == column_) continue;
            chain_.rows.push_back({Algorithm::extent_of(first_, d), {}});
            firsts_.push_back(algorithm_.min_of(first_, d));
        }
    }

    static Expr from(const Expr &first, const std::string &axis) {
        return is_const_zero(first) ? variable(axis) : variable(axis) + first;
    }

    void add_output(const Function &f) {
        const bool has_columns = f.dimensions() == first_.dimensions();
        require(has_columns || f.dimensions() == first_.dimensions() - 1, "`", plain_name(f.name()),
                "` must have the dimensions of `", plain_name(first_.name()), "`, or all but `",
                plain_name(first_.args()[column_]), "`");
        ChainOutput output{f, {}, {}, {}, const_true()};
        std::vector<Expr> coordinates;
        Expr fits = const_true(), is_empty = const_false();
        for (int d = 0, row = 0; d < first_.dimensions(); d++) {
            if (d == column_ && !has_columns) continue;
            const int own = static_cast<int>(coordinates.size());
            const std::string axis = d == column_ ? chain_axis::column : chain_axis::row(row++);
            const Expr extent = Algorithm::extent_of(f, own);
            coordinates.push_back(from(algorithm_.min_of(first_, d), axis));
            if (d == column_) output.columns = extent;
            if (f.same_as(first_)) continue;
            if (d != column_) output.holds_row = output.holds_row && variable(axis) < extent;
            fits = fits && algorithm_.min_of(f, own) == algorithm_.min_of(first_, d) &&
                   extent <= Algorithm::extent_of(first_, d);
            is_empty = is_empty || extent == 0;
        }
        if (!f.same_as(first_))
            chain_.checks.emplace_back(fits || is_empty, concat("`", plain_name(f.name()), "` must start where `",
                                                                plain_name(first_.name()), "` does, and be no larger"));
        output.access = Call::make(f, coordinates);
        output.value = f.has_update_definition() ? result_of(output.access) : with_results(value_at(f, coordinates));
        chain_.outputs.push_back(output);
    }

    Expr with_results(const Expr &e) {
        ExprMap<Expr> results;
        for (const Expr &call : reductions_in(e)) results[call] = result_of(call);
        return algorithm_.replace(e, results);
    }

    /// A fold along the keys, from the totals that the kernel keeps.
    Expr result_of(const Expr &call) {
        if (const auto known = results_.find(call); known != results_.end()) return known->second;
        const Reduction reduction = match_reduction(algorithm_, call, Where::allowed);
        const std::string name = plain_name(reduction.func.name());
        chain_.inlined.insert(reduction.func.name());
        require(call.type() == Float(32), "`", name, "` is ", call.type(), ", but a chain's folds must be float");
        require(reduction.domain.size() == 1, "the RDom of `", name, "` has ", reduction.domain.size(),
                " dimensions; give it one, and find the others by / and %");
        const ReductionVariable &domain = reduction.domain[0];
        Expr term = reduction.term;
        if (!is_const_one(reduction.condition)) term = select(reduction.condition, term, identity_of(reduction.fold));
        term = algorithm_.bind(term, {{domain.var, from(domain.min, chain_axis::key)}});

        const auto is_earlier = [&](const Expr &e) {
            return algorithm_.is_inline_reduction(e) && !uses(e, {chain_axis::key});
        };
        StreamedFold fold = stream_fold(algorithm_, term, reduction.fold, chain_axis::key, is_earlier);
        ExprMap<Expr> scores;
        for (const Expr &nested : reductions_in(term))
            if (!is_earlier(nested)) scores[nested] = score_of(nested);
        const bool has_keys = chain_.keys.defined() && graph_equal(chain_.keys, domain.extent);
        require(has_keys || !scores.empty(), "the reduction `", name,
                "` is not along the first product's columns; give it compute_root()");
        if (!chain_.keys.defined()) chain_.keys = domain.extent;
        if (!graph_equal(chain_.keys, domain.extent))
            chain_.checks.emplace_back(
                chain_.keys == domain.extent,
                concat("`", name, "` must fold as many keys as the other reductions of its chain"));
        fold.term = algorithm_.replace(fold.term, scores);
        if (fold.exponent.defined()) fold.exponent = algorithm_.replace(fold.exponent, scores);

        Expr total;
        if (uses(fold.term, {chain_axis::column})) {
            require(reduction.fold == Fold::sum && !chain_.value.defined(), "`", name,
                    "` varies along the output's columns, but a chain has only one such reduction, a sum");
            total = take_product(fold, term);
        } else {
            require(folds_.size() < abi::max_chain_folds, "it has more than ", abi::max_chain_folds, " folds");
            total = chain_axis::total(folds_.size());
            folds_.emplace_back(reduction.fold, fold);
        }
        Expr result = with_results(algorithm_.replace(fold.result, {{streamed::total, total}}));
        if (const Expr initial = with_results(reduction.initial); !graph_equal(initial, identity_of(reduction.fold)))
            result = reduction.fold == Fold::sum       ? initial + result
                     : reduction.fold == Fold::maximum ? max(initial, result)
                                                       : min(initial, result);
        return results_[call] = result;
    }

    /// The first product, from the tensor cores' sum.
    Expr score_of(const Expr &call) {
        const Reduction reduction = match_reduction(algorithm_, call);
        const std::string name = plain_name(reduction.func.name());
        chain_.inlined.insert(reduction.func.name());
        require(reduction.fold == Fold::sum && reduction.domain.size() == 1 && call.type() == Float(32), "`", name,
                "` varies along the keys, so it must be a float sum over one dimension; or give it compute_root()");
        const ReductionVariable &domain = reduction.domain[0];
        const Expr term = algorithm_.bind(reduction.term, {{domain.var, from(domain.min, chain_axis::depth)}});
        for (const Expr &e : {term, reduction.initial})
            for (const Expr &nested : reductions_in(e))
                refuse("`", name, "` reads the reduction `", plain_name(nested.as<Call>()->name),
                       "`; give that, or the operand, compute_root()");
        Factors factors = split_factors(term, {chain_axis::depth});
        std::ranges::stable_partition(factors.varying, [](const Expr &e) { return !uses(e, {chain_axis::key}); });
        require(factors.varying.size() == 2 && !uses(factors.varying[0], {chain_axis::key}) &&
                    !uses(term, {chain_axis::column}),
                "the term of `", name, "` is ", quoted(term),
                "; write it as one factor for the row, times one for the key");
        const Expr query = as_operand(factors.varying[0], BFloat(16)),
                   key = as_operand(factors.varying[1], query.type());
        require(query.type() == key.type(), "`", name, "` multiplies ", query.type(), " by ", key.type(),
                "; give both one type");
        require(!chain_.query.defined() || (graph_equal(query, chain_.query) && graph_equal(key, chain_.key) &&
                                            graph_equal(domain.extent, chain_.size)),
                "`", name, "` is a second product along the keys, but a chain has one; give it compute_root()");
        std::tie(chain_.query, chain_.key, chain_.size) = std::tuple(query, key, domain.extent);
        factors.constant.insert(factors.constant.begin(), chain_axis::score);
        const Expr score = product_of(factors.constant);
        return is_const_zero(reduction.initial) ? score : reduction.initial + score;
    }

    /// Leaves the weight as the fold's term, and gives its total.
    Expr take_product(StreamedFold &fold, const Expr &unstreamed) {
        Factors factors = split_factors(fold.term, {chain_axis::key, chain_axis::score.as<Variable>()->name,
                                                    streamed::exponential.as<Variable>()->name});
        const auto has_column = [](const Expr &e) { return uses(e, {chain_axis::column}); };
        const auto values = std::ranges::stable_partition(factors.varying, std::not_fn(has_column));
        require(values.size() == 1 && factors.varying.size() > 1 &&
                    !uses(values[0], {chain_axis::score.as<Variable>()->name}),
                "the second product's term is ", quoted(fold.term), "; write it as a weight, times one value");
        chain_.value = algorithm_.bind(as_operand(values[0], chain_.query.type()),
                                       {{chain_axis::column, variable(chain_axis::depth)}});
        factors.varying.pop_back();
        fold.term = product_of(factors.varying);
        const Expr narrow = unwidened(fold.term);
        if (narrow.defined() && narrow.type() == chain_.value.type()) {
            if (const auto *rounding = narrow.as<Cast>(); rounding != nullptr && rounding->value.type() == Float(32))
                fold.term = rounding->value;
        } else {
            chain_.terms = 3;
            require(chain_.value.type().is_bfloat() || graph_equal(fold.term, streamed::exponential), "the weights ",
                    quoted(fold.term), " may pass FP16's range; cast them to float16_t, and that to float");
        }
        chain_.guards_values = contains(unstreamed, [&](const Expr &e) {
            return e.as<Select>() != nullptr && uses(e.as<Select>()->condition, {chain_axis::key}) && has_column(e);
        });
        product_ = fold;
        factors.constant.insert(factors.constant.begin(), chain_axis::sum);
        return product_of(factors.constant);
    }

    /// Only what every fold masks can be skipped.
    void share_mask() {
        folds_.emplace_back(Fold::sum, product_);
        ExprSet shared(product_.mask.begin(), product_.mask.end());
        std::erase_if(shared, [&](const Expr &condition) {
            return uses(condition, {chain_axis::column}) || std::ranges::any_of(folds_, [&](const auto &fold) {
                       return std::ranges::none_of(fold.second.mask,
                                                   [&](const Expr &own) { return graph_equal(own, condition); });
                   });
        });
        for (auto &[kind, fold] : folds_) {
            fold.keep_only(shared, kind);
            require(!uses(fold.term, {chain_axis::column}), "the mask of the second product varies along its columns");
            chain_.folds.push_back({kind, fold.term});
            if (!fold.exponent.defined()) continue;
            if (!chain_.exponent.defined()) chain_.exponent = fold.exponent;
            require(graph_equal(chain_.exponent, fold.exponent), "its sums have the exponents ",
                    quoted(chain_.exponent), " and ", quoted(fold.exponent), "; take them all from one Func");
        }
        chain_.mask = folds_.back().second.mask;
        chain_.weight = chain_.folds.back().term;
        chain_.folds.pop_back();
    }

    Algorithm &algorithm_;
    const std::vector<Function> &outputs_;
    const Function &first_;
    int column_ = -1;
    std::vector<Expr> firsts_; // The first coordinate of each dimension of the rows.
    Chain chain_;
    ExprMap<Expr> results_;
    std::vector<std::pair<Fold, StreamedFold>> folds_;
    StreamedFold product_;
};

} // namespace

Chain match_chain(Algorithm &algorithm, const std::vector<Function> &outputs) {
    return ChainMatcher(algorithm, outputs).match();
}

} // namespace sylvite::backend
