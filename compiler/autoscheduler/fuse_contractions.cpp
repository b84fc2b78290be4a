#include "compiler/autoscheduler/fuse_contractions.h"

#include "backend/routes/contraction/match.h"

namespace sylvite::backend {
namespace {

Names pure_variables(const Function &f) {
    return {f.args().begin(), f.args().end()};
}

/// The reads in an update's value that vary along its RDom, at the outermost Funcs that they are made through.
std::vector<Expr> reads_along_domain(const Function &f, const Expr &value) {
    Names domain;
    for (const ReductionVariable &var : f.update(0).schedule().rvars()) domain.insert(var.var);
    return find_outermost(value, [&](const Expr &e) { return as_access(e) != nullptr && uses(e, domain); });
}

/// Whether two things that vary along the RDom each have a pure variable that the other lacks.
bool is_like_a_product(Algorithm &algorithm, const Function &f) {
    if (f.updates().empty() || f.outputs() != 1) return false;
    const std::vector<Expr> reads = reads_along_domain(f, algorithm.expand(f.update(0).values()[0]));
    const auto has_own = [&](const Expr &a, const Expr &b) {
        return std::ranges::any_of(f.args(), [&](const std::string &var) { return uses(a, {var}) && !uses(b, {var}); });
    };
    return std::ranges::any_of(reads, [&](const Expr &a) {
        return std::ranges::any_of(reads, [&](const Expr &b) { return has_own(a, b) && has_own(b, a); });
    });
}

/// Stores the nearest 16-bit or FP8 Funcs that `e` reads, unless they are only views of memory.
void store_computed_operands(Algorithm &algorithm, const Function &sum, const Expr &e, TrialStorage &storage) {
    for (const Expr &read : reads_along_domain(sum, e)) {
        const auto *call = read.as<Call>();
        if (!call->func.defined() || call->name == sum.name()) continue;
        const Function f(call->func);
        if (algorithm.is_stored(f) || f.has_update_definition()) continue;
        Names variables = pure_variables(sum);
        for (const ReductionVariable &var : sum.update(0).schedule().rvars()) variables.insert(var.var);
        if (read.type() == UInt(8) || (read.type().is_float() && read.type().bits() == 16)) {
            const Expr value = algorithm.expand(read);
            if (!as_linear_access(value, variables) || algorithm.is_inline_reduction(value)) storage.add(f);
            continue;
        }
        Bindings coordinates;
        for (size_t d = 0; d < call->args.size(); d++) coordinates[f.args()[d]] = call->args[d];
        store_computed_operands(algorithm, sum, substitute(coordinates, f.values()[call->value_index]), storage);
    }
}

class ContractionSearch {
public:
    ContractionSearch(Algorithm &algorithm, Reasons &reasons) : algorithm_(algorithm), reasons_(reasons) {}

    std::vector<Function> run() {
        // Every operand is stored before any epilogue is chosen, so that one product can write the next one's.
        for (const Function &f : algorithm_.funcs())
            if (!reasons_.contains(f.name()) && is_like_a_product(algorithm_, f) && prepare(f)) sums_.insert(f.name());
        for (const Function &f : algorithm_.funcs())
            if (sums_.contains(f.name()) && !computed_.contains(f.name())) fuse(f);
        return outputs_;
    }

private:
    /// Stores what the sum's term needs in memory, if tensor cores can then take it.
    bool prepare(const Function &sum) {
        TrialStorage storage(algorithm_);
        store_computed_operands(algorithm_, sum, sum.update(0).values()[0], storage);
        for (const Function &nested : outermost_reductions(algorithm_, sum)) storage.add(nested);
        try {
            TrialStorage alone(algorithm_);
            alone.add(sum);
            match_contraction(algorithm_, sum);
        } catch (const BuildError &error) {
            reasons_.emplace(sum.name(), error.what());
            store(sum);
            return false;
        }
        storage.keep();
        return true;
    }

    /// The kernel that would write `output`, with the reductions in its epilogue stored.
    std::optional<Contraction> try_output(const Function &sum, const Function &output, TrialStorage &storage) {
        storage.add(output);
        for (const Function &other : outermost_reductions(algorithm_, output))
            if (!sums_.contains(other.name())) storage.add(other);
        try {
            const Contraction c = match_contraction(algorithm_, output);
            const bool takes_each_once = c.inlined.size() == c.products() + (c.maximum ? 1 : 0);
            return takes_each_once && c.inlined.contains(sum.name()) ? std::optional(c) : std::nullopt;
        } catch (const BuildError &) {
            return std::nullopt;
        }
    }

    /// Best is a Func that is stored anyway, then one of two sums, then the narrowest, then the latest.
    Function best_output(const Function &sum) {
        Function best = sum;
        std::tuple best_rank(algorithm_.is_stored(sum), size_t{1}, -32);
        for (const Function &f : algorithm_.funcs()) {
            if (f.has_update_definition() || f.dimensions() != sum.dimensions() || reasons_.contains(f.name()) ||
                !algorithm_.reductions_within(f).contains(sum.name()))
                continue;
            const bool is_stored = algorithm_.is_stored(f);
            TrialStorage storage(algorithm_);
            const std::optional<Contraction> c = try_output(sum, f, storage);
            if (!c) continue;
            const std::tuple rank(is_stored, c->products(), -f.output_types()[0].bits());
            if (rank >= best_rank) std::tie(best, best_rank) = std::pair(f, rank);
        }
        return best;
    }

    void fuse(const Function &sum) {
        TrialStorage storage(algorithm_);
        const Function output = best_output(sum);
        if (const std::optional<Contraction> c = try_output(sum, output, storage)) {
            computed_.insert(c->inlined.begin(), c->inlined.end());
            outputs_.push_back(output);
            storage.keep();
        }
    }

    Algorithm &algorithm_;
    Reasons &reasons_;
    Names sums_, computed_;
    std::vector<Function> outputs_;
};

} // namespace

std::vector<Function> fuse_contractions(Algorithm &algorithm, Reasons &reasons) {
    return ContractionSearch(algorithm, reasons).run();
}

} // namespace sylvite::backend
