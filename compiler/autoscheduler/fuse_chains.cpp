#include "compiler/autoscheduler/fuse_chains.h"

#include "abi/chain_params.h"
#include "backend/routes/chain/match.h"
#include "backend/routes/contraction/factors.h"
#include "compiler/autoscheduler/storage.h"

#include <ranges>

namespace sylvite::backend {
namespace {

/// For one second product, and the first product within it.
class ChainSearch {
public:
    ChainSearch(Algorithm &algorithm, const Estimates &estimates, Function second, Function first)
        : algorithm_(algorithm), estimates_(estimates), second_(std::move(second)), first_(std::move(first)) {}

    /// Best is a Func that is stored anyway, then the narrowest, then the latest.
    std::vector<Function> run() {
        std::vector<Function> candidates;
        for (const Function &f : algorithm_.funcs())
            if (f.same_as(second_) ||
                (takes(f, second_) && !f.has_update_definition() && f.dimensions() == second_.dimensions()))
                candidates.insert(candidates.begin(), f);
        std::ranges::stable_sort(candidates, {}, [&](const Function &f) {
            return std::pair(!algorithm_.is_stored(f), f.output_types()[0].bits());
        });
        for (const Function &f : candidates) {
            TrialStorage storage(algorithm_);
            storage.add(f);
            std::vector<Function> outputs = {f};
            for (const Function &other : algorithm_.funcs())
                if (!other.same_as(f) && algorithm_.is_stored(other) && takes(other, first_)) outputs.push_back(other);
            for (const Function &output : outputs) store_inputs(output, storage);
            if (is_worth_fusing(outputs)) {
                storage.keep();
                return outputs;
            }
        }
        return {};
    }

    /// Why the last candidate was no chain.
    [[nodiscard]] const std::string &refusal() const { return refusal_; }

private:
    bool takes(const Function &f, const Function &reduction) {
        return algorithm_.reductions_within(f).contains(reduction.name());
    }

    /// Stores the Funcs that `f` reads, and that take reductions but not the first product. An operand is stored before
    /// it is widened.
    void store_inputs(const Function &f, TrialStorage &storage) {
        if (!visited_.insert(f.name()).second) return;
        for (const auto &[name, input] : find_direct_calls(f)) {
            if (algorithm_.is_stored(input)) continue;
            const auto *conversion = input.values()[0].as<Cast>();
            const bool widens = conversion != nullptr && conversion->type.bits() > conversion->value.type().bits();
            if (input.same_as(first_) || takes(input, first_) || (widens && !input.has_update_definition())) {
                store_inputs(input, storage);
            } else if (input.has_update_definition() || !algorithm_.reductions_within(input).empty()) {
                storage.add(input);
            }
        }
    }

    /// Two products with an activation between them are mostly too wide, so they must be known to fit.
    bool is_worth_fusing(const std::vector<Function> &outputs) {
        visited_.clear();
        try {
            const Chain chain = match_chain(algorithm_, outputs);
            const auto fits = [&](const Expr &size) {
                return estimates_.value_of(size).value_or(chain.exponent.defined() ? 0 : INT32_MAX) <=
                       abi::max_chain_size;
            };
            return fits(chain.size) && fits(chain.value_size);
        } catch (const BuildError &error) {
            refusal_ = error.what();
            return false;
        }
    }

    std::string refusal_;
    Algorithm &algorithm_;
    const Estimates &estimates_;
    Function second_, first_;
    Names visited_;
};

/// The product whose elements `f` folds along its RDom, if there is just one.
std::optional<Function> first_product_of(Algorithm &algorithm, const Function &f) {
    if (f.updates().size() != 1 || f.outputs() != 1 || f.update(0).schedule().rvars().size() != 1) return std::nullopt;
    const std::string key = f.update(0).schedule().rvars()[0].var;
    for (const Expr &call : find_outermost(algorithm.expand(f.update(0).values()[0]), [&](const Expr &e) {
             return algorithm.is_inline_reduction(e) && uses(e, {key});
         })) {
        Function first(call.as<Call>()->func);
        const auto is_column = [&](const std::string &var) { return !uses(call, {var}); };
        if (std::ranges::any_of(f.args(), is_column) && std::ranges::any_of(f.args(), std::not_fn(is_column)) &&
            is_like_a_product(algorithm, first))
            return first;
    }
    return std::nullopt;
}

/// Whether `f` uses another fold of the same product, as attention does and a perceptron does not.
bool folds_again(Algorithm &algorithm, const Function &f, const Function &first) {
    return std::ranges::any_of(outermost_reductions(algorithm, f), [&](const Function &other) {
        return algorithm.reductions_within(other).contains(first.name());
    });
}

} // namespace

Chains fuse_chains(Algorithm &algorithm, const Estimates &estimates, std::vector<std::string> &notes) {
    Chains chains;
    // The last comes first, since a projection with the scores after it may look like a chain too.
    for (const Function &f : std::views::reverse(algorithm.funcs())) {
        const std::optional<Function> first = first_product_of(algorithm, f);
        if (!first || chains.computed.contains(f.name())) continue;
        ChainSearch search(algorithm, estimates, f, *first);
        const std::vector<Function> outputs = search.run();
        for (const Function &output : outputs) {
            chains.computed.insert(output.name());
            chains.computed.merge(algorithm.reductions_within(output));
        }
        if (!outputs.empty()) {
            chains.kernels.push_back(outputs);
        } else if (!search.refusal().empty() && folds_again(algorithm, f, *first)) {
            notes.push_back(
                concat("`", plain_name(first->name()), "` is stored, since it starts no chain: ", search.refusal()));
        }
    }
    return chains;
}

} // namespace sylvite::backend
