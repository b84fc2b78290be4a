#include "backend/routes/contraction/dependent_folds.h"

#include "backend/algorithm/streaming.h"

#include <cfloat>

namespace sylvite::backend {
namespace {

class DependentFold {
public:
    DependentFold(Algorithm &algorithm, const std::vector<std::string> &columns, std::vector<ProductFold> &folds)
        : algorithm_(algorithm), axis_(columns.at(0)), varying_(columns.begin(), columns.end()), folds_(folds) {
        for (const ProductFold &fold : folds)
            (fold.cover == Cover::row ? earlier_ : varying_).insert(fold.total.as<Variable>()->name);
    }

    Expr add(const ProductFold &fold) {
        require(fold.total.type() == Float(32), "only a float sum may use an earlier fold's result");
        Expr result;
        for (const Expr &term : fold.fold == Fold::sum ? summands_of(fold.term) : std::vector{fold.term}) {
            const Expr part = add_streamed(term, fold.fold);
            result = result.defined() ? Add::make(result, part) : part;
        }
        return result;
    }

private:
    /// Terms that add up to `e`, so that sum(x - result) becomes two sums. A square is left whole, since its
    /// expansion would cancel.
    [[nodiscard]] std::vector<Expr> summands_of(const Expr &original) const {
        const Expr e = relaxed(original);
        if (!uses(e, earlier_) || !uses(e, varying_)) return {original};
        const auto each = [&](const Expr &part, const std::function<Expr(const Expr &)> &rebuild) {
            std::vector<Expr> all = summands_of(part);
            std::ranges::transform(all, all.begin(), rebuild);
            return all;
        };
        const std::vector<Expr> parts = children(e);
        if (e.as<Add>() != nullptr || e.as<Sub>() != nullptr) {
            std::vector<Expr> all = summands_of(parts[0]);
            const auto with_sign = [&](const Expr &x) { return e.as<Sub>() != nullptr ? Mul::make(x, -1.0F) : x; };
            std::ranges::copy(each(parts[1], with_sign), std::back_inserter(all));
            std::erase_if(all, is_const_zero);
            return all;
        }
        if (e.as<Mul>() != nullptr && summands_of(parts[1]).size() == 1)
            return each(parts[0], [&](const Expr &x) { return Mul::make(x, parts[1]); });
        if (e.as<Mul>() != nullptr && summands_of(parts[0]).size() == 1)
            return each(parts[1], [&](const Expr &x) { return Mul::make(parts[0], x); });
        if (e.as<Div>() != nullptr) return each(parts[0], [&](const Expr &x) { return Div::make(x, parts[1]); });
        if (e.as<Select>() != nullptr && is_const_zero(parts[2]))
            return each(parts[1], [&](const Expr &x) { return Select::make(parts[0], x, parts[2]); });
        return {original};
    }

    Expr add_streamed(const Expr &term, Fold kind) {
        if (!uses(term, earlier_)) return folds_[index_of(kind, term)].total;
        StreamedFold one_pass = stream_fold(algorithm_, term, kind, axis_, [&](const Expr &e) {
            return e.as<Variable>() != nullptr && earlier_.contains(e.as<Variable>()->name);
        });
        for (const Expr &condition : std::exchange(one_pass.mask, {})) {
            if (uses(condition, earlier_)) {
                one_pass.result = Select::make(condition, one_pass.result, identity_of(kind));
            } else {
                one_pass.mask.push_back(condition);
            }
        }
        one_pass.keep_only({}, kind);
        require(!uses(one_pass.result, varying_), quoted(term),
                " mixes an earlier fold's result with what varies along the row");
        if (!one_pass.exponent.defined())
            return algorithm_.replace(one_pass.result,
                                      {{streamed::total, folds_[index_of(kind, one_pass.term)].total}});

        // Within a tile, the peak's variable stands for as much of it as is known so far.
        const size_t peak = index_of(Fold::maximum, one_pass.exponent);
        const Expr highest = folds_[peak].total;
        const Expr exponential = exp(Sub::make(one_pass.exponent, Max::make(highest, -FLT_MAX)));
        const Expr rescaled = algorithm_.replace(one_pass.term, {{streamed::exponential, exponential}});
        const Expr total = folds_[index_of(kind, rescaled, peak)].total;
        return algorithm_.replace(one_pass.result, {{streamed::total, total}, {streamed::peak, highest}});
    }

    /// Adds that fold, unless the kernel has it already.
    size_t index_of(Fold kind, const Expr &term, std::optional<size_t> peak = {}) {
        const auto known = std::ranges::find_if(folds_, [&](const ProductFold &fold) {
            return fold.cover == Cover::row && fold.fold == kind && graph_equal(fold.term, term);
        });
        if (known != folds_.end()) return known - folds_.begin();
        const Expr total = variable(concat("contraction.part_", folds_.size()), Float(32));
        folds_.push_back({total, kind, term, Cover::row, peak});
        return folds_.size() - 1;
    }

    Algorithm &algorithm_;
    std::string axis_;
    Names varying_, earlier_;
    std::vector<ProductFold> &folds_;
};

} // namespace

Expr add_dependent_fold(Algorithm &algorithm, const ProductFold &fold, const std::vector<std::string> &columns,
                        std::vector<ProductFold> &folds) {
    return DependentFold(algorithm, columns, folds).add(fold);
}

} // namespace sylvite::backend
