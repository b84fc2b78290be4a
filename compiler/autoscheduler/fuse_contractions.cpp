#include "compiler/autoscheduler/fuse_contractions.h"

#include "backend/routes/contraction/factors.h"
#include "backend/routes/contraction/match.h"

namespace sylvite::backend {
namespace {

/// The reads in an update's value that vary along its RDom, at the outermost Funcs that they are made through.
std::vector<Expr> reads_along_domain(const Function &f, const Expr &value) {
    Names domain;
    for (const ReductionVariable &var : f.update(0).schedule().rvars()) domain.insert(var.var);
    return find_outermost(value, [&](const Expr &e) { return as_access(e) != nullptr && uses(e, domain); });
}

/// Stores the nearest 16-bit or 8-bit Funcs that `e` reads, if they take a reduction, whose kernel can then write them.
void store_reduced_operands(Algorithm &algorithm, const Function &sum, const Expr &e, TrialStorage &storage) {
    for (const Expr &read : reads_along_domain(sum, e)) {
        const auto *call = read.as<Call>();
        if (!call->func.defined() || call->name == sum.name()) continue;
        const Function f(call->func);
        if (algorithm.is_stored(f) || f.has_update_definition() || algorithm.reductions_within(f).empty()) continue;
        if (read.type().bits() <= 16) {
            storage.add(f);
            continue;
        }
        Bindings coordinates;
        for (size_t d = 0; d < call->args.size(); d++) coordinates[f.args()[d]] = call->args[d];
        store_reduced_operands(algorithm, sum, substitute(coordinates, f.values()[call->value_index]), storage);
    }
}

class ContractionSearch {
public:
    ContractionSearch(Algorithm &algorithm, Reasons &reasons, std::vector<std::string> &notes)
        : algorithm_(algorithm), reasons_(reasons), notes_(notes) {}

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
        store_reduced_operands(algorithm_, sum, sum.update(0).values()[0], storage);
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

    /// The kernel that would write `output`. Other reductions in its epilogue are stored, but not the product's folds
    /// if it `takes_folds`.
    std::optional<Contraction> try_output(const Function &sum, const Function &output, bool takes_folds,
                                          TrialStorage &storage) {
        storage.add(output);
        for (const Function &other : outermost_reductions(algorithm_, output))
            if (!sums_.contains(other.name()) &&
                !(takes_folds && algorithm_.reductions_within(other).contains(sum.name())))
                storage.add(other);
        try {
            if (!contraction_output(algorithm_, sum).same_as(output)) return std::nullopt;
            const Contraction c = match_contraction(algorithm_, output);
            const auto is_set_aside = [&](const Function &f) { return reasons_.contains(f.name()); };
            return !c.repeats_work && c.inlined.contains(sum.name()) && std::ranges::none_of(c.written, is_set_aside)
                       ? std::optional(c)
                       : std::nullopt;
        } catch (const BuildError &error) {
            refusals_[output.name()] = error.what();
            return std::nullopt;
        }
    }

    /// Best is a Func that is stored anyway, then one of two sums, then one that folds them, then the narrowest, then
    /// the latest.
    std::pair<Function, bool> best_output(const Function &sum) {
        std::pair best(sum, false);
        std::tuple best_rank(algorithm_.is_stored(sum), size_t{1}, -32);
        for (const Function &f : algorithm_.funcs()) {
            const bool is_stored = algorithm_.is_stored(f);
            const bool is_pure = !f.has_update_definition() && f.dimensions() <= sum.dimensions();
            const bool only_folds = !is_stored && f.dimensions() < sum.dimensions();
            if (f.same_as(sum) || !(is_stored || is_pure) || reasons_.contains(f.name()) ||
                !algorithm_.reductions_within(f).contains(sum.name()))
                continue;
            for (const bool takes_folds : {false, true}) {
                if (only_folds && !takes_folds) continue;
                TrialStorage storage(algorithm_);
                const std::optional<Contraction> c = try_output(sum, f, takes_folds, storage);
                if (!c) continue;
                const std::tuple rank(is_stored, c->products(), only_folds ? 0 : -f.output_types()[0].bits());
                if (rank >= best_rank) std::tie(best, best_rank) = std::pair(std::pair(f, takes_folds), rank);
            }
        }
        return best;
    }

    /// A product may be far larger than any input or output, so storing it must not pass in silence.
    void note_if_only_folded(const Function &sum, const Function &output) {
        if (algorithm_.is_stored(output) || output.dimensions() < sum.dimensions()) return;
        std::string reason;
        for (const Function &f : algorithm_.funcs()) {
            if (!algorithm_.is_stored(f) || !algorithm_.reductions_within(f).contains(sum.name())) continue;
            if (f.dimensions() >= sum.dimensions()) return;
            if (refusals_.contains(f.name())) reason = ": " + refusals_.at(f.name());
        }
        notes_.push_back(concat("`", plain_name(output.name()), "` is stored only to be folded", reason));
    }

    void fuse(const Function &sum) {
        TrialStorage storage(algorithm_);
        refusals_.clear();
        const auto [output, takes_folds] = best_output(sum);
        note_if_only_folded(sum, output);
        if (const std::optional<Contraction> c = try_output(sum, output, takes_folds, storage)) {
            computed_.insert(c->inlined.begin(), c->inlined.end());
            outputs_.push_back(output);
            storage.keep();
        }
    }

    Algorithm &algorithm_;
    Reasons &reasons_;
    std::vector<std::string> &notes_;
    Reasons refusals_; // Why each Func that was tried can't be the output of the present sum.
    Names sums_, computed_;
    std::vector<Function> outputs_;
};

} // namespace

std::vector<Function> fuse_contractions(Algorithm &algorithm, Reasons &reasons, std::vector<std::string> &notes) {
    return ContractionSearch(algorithm, reasons, notes).run();
}

} // namespace sylvite::backend
