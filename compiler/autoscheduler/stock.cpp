#include "compiler/autoscheduler/stock.h"

#include "backend/routes/directives.h"
#include "backend/support/system.h"

#include <numeric>
#include <ranges>

namespace sylvite::backend {
namespace {

/// Adds `f`, and the Funcs that are inlined into it, to `inside`, and the stored Funcs that they read to `read`.
void trace(const Algorithm &algorithm, const Function &f, Names &inside, Names &read) {
    if (!inside.insert(f.name()).second) return;
    for (const auto &[name, callee] : find_direct_calls(f)) {
        if (algorithm.is_stored(callee)) {
            read.insert(name);
        } else {
            trace(algorithm, callee, inside, read);
        }
    }
}

bool has_estimates(const Parameter &input) {
    if (!input.is_buffer()) return input.estimate().defined();
    for (int d = 0; d < input.dimensions(); d++)
        if (!input.min_constraint_estimate(d).defined() || !input.extent_constraint_estimate(d).defined()) return false;
    return true;
}

std::vector<Function> funcs_and_wrappers(const Pipeline &pipeline) {
    std::vector<Function> all = Algorithm(pipeline, false).funcs();
    for (size_t i = 0; i < all.size(); i++)
        for (const auto &[consumer, wrapper] : all[i].wrappers()) all.emplace_back(wrapper);
    return all;
}

/// Halide's other ways with a last, partial tile refuse sizes that are small, or no multiple of the tile's.
void guard_tails(const Function &f) {
    for (Definition stage : stages_of(f))
        for (Split &split : stage.schedule().splits()) split.tail = TailStrategy::GuardWithIf;
}

/// Mullapudi2016 may ask for more threads than a block can have. Such a tile shrinks, but stays a warp wide.
void fit_threads(const Function &f) {
    constexpr int64_t most_threads = 1024, usual_threads = 256, warp = 32;
    for (Definition stage : stages_of(f)) {
        std::vector<Split> &splits = stage.schedule().splits();
        std::vector<Expr *> sides; // Innermost first.
        for (const Dim &loop : stage.schedule().dims()) {
            const auto split = std::ranges::find(splits, loop.var, &Split::inner);
            if (loop.for_type == ForType::GPUThread && split != splits.end() && is_positive_const(split->factor))
                sides.push_back(&split->factor);
        }
        const auto length = [](const Expr *side) { return as_const_int(*side).value_or(1); };
        const auto threads = [&] {
            return std::transform_reduce(sides.begin(), sides.end(), int64_t{1}, std::multiplies(), length);
        };
        if (threads() <= most_threads) continue;
        while (threads() > usual_threads) {
            Expr *side = length(sides[0]) >= 2 * warp
                             ? sides[0]
                             : *std::ranges::max_element(sides | std::views::drop(1), {}, length);
            *side = static_cast<int>((length(side) + 1) / 2);
        }
    }
}

/// Makes the leftovers a pipeline of their own for a while: what Sylvite's kernels compute is read from inputs.
class Excerpt {
public:
    Excerpt(Algorithm &algorithm, const Estimates &estimates, const Partition &parts) : estimates_(estimates) {
        Names theirs, read_by_ours, unused;
        for (const Leftover &leftover : parts.leftovers) leftovers_.insert(leftover.func.name());
        for (const Function &f : algorithm.funcs()) {
            if (!algorithm.is_stored(f)) continue;
            const bool is_leftover = leftovers_.contains(f.name());
            trace(algorithm, f, is_leftover ? theirs : ours_, is_leftover ? unused : read_by_ours);
        }
        for (const Function &f : algorithm.funcs()) {
            if (!theirs.contains(f.name()) || ours_.contains(f.name())) continue;
            members_.push_back(f);
            if (algorithm.is_output(f) || read_by_ours.contains(f.name())) outputs_.emplace_back(f);
        }
    }

    std::vector<Function> schedule(const Target &target, const AutoschedulerParams &parameters) {
        for (const Func &output : outputs_) is_estimated_ &= estimates_.region_of(output.function()).has_value();
        rewrite_calls([&](const Call *call) { return ours_.contains(call->name) ? stand_in(call) : call; });
        std::vector<Function> scheduled;
        if (is_estimated_) {
            scheduled = apply(target, parameters);
            members_ = scheduled; // The Funcs that it adds may read stand-ins too.
        }
        rewrite_calls([&](const Call *call) {
            const auto found = originals_.find(call->name);
            return found == originals_.end() ? call : Call::make(found->second.first, call->args, found->second.second);
        });
        return scheduled;
    }

private:
    void rewrite_calls(const std::function<Expr(const Call *)> &replacement) {
        struct Rewriter : IRMutator {
            std::function<Expr(const Call *)> replacement;
            bool is_estimated = true;
            using IRMutator::visit;
            Expr visit(const Call *op) override {
                const Expr call = IRMutator::visit(op);
                is_estimated &= !op->param.defined() || has_estimates(op->param);
                return as_access(call) != nullptr ? replacement(call.as<Call>()) : call;
            }
            Expr visit(const Variable *op) override {
                is_estimated &= !op->param.defined() || has_estimates(op->param);
                return op;
            }
        } rewriter;
        rewriter.replacement = replacement;
        for (Function &f : members_) f.mutate(&rewriter);
        is_estimated_ &= rewriter.is_estimated;
    }

    Expr stand_in(const Call *call) {
        const Function f(call->func);
        const std::string name =
            concat(identifier(f.name()), "_", std::hash<std::string>()(f.name()), "_", call->value_index);
        const auto [entry, is_new] = inputs_.emplace(name, Parameter(call->type, true, f.dimensions(), name));
        originals_.emplace(name, std::pair(f, call->value_index));
        const std::optional<Region> region = estimates_.region_of(f);
        is_estimated_ &= region.has_value();
        for (int d = 0; region && d < f.dimensions(); d++) {
            entry->second.set_min_constraint_estimate(d, (*region)[d].min);
            entry->second.set_extent_constraint_estimate(d, (*region)[d].extent);
        }
        return Call::make(entry->second, call->args);
    }

    std::vector<Function> apply(const Target &target, const AutoschedulerParams &parameters) {
        for (const Function &f : members_) Func(f).compute_inline();
        for (Func &output : outputs_)
            if (output.function().schedule().estimates().empty())
                output.set_estimates(estimates_.region_of(output.function()).value_or(Region()));
        load_stock_plugin(parameters.name);
        Pipeline excerpt(outputs_);
        const auto give_up = [&](const char *message) {
            refuse(parameters.name, " failed on ", names_of(members_), "; choose another with autoscheduler.fallback. ",
                   message);
        };
        try {
            excerpt.apply_autoscheduler(target, parameters);
        } catch (const Halide::Error &error) {
            give_up(error.what());
        } catch (const BuildError &error) {
            give_up(error.what());
        }
        for (Func &output : outputs_) output.compute_root();
        std::vector<Function> scheduled = funcs_and_wrappers(excerpt);
        std::ranges::for_each(scheduled, guard_tails);
        std::ranges::for_each(scheduled, fit_threads);
        for (const Function &f : members_) put_back_if_serial(f);
        return scheduled;
    }

    /// Mullapudi2016 gives no loops to a Func in its consumer's tile, so that one thread would compute all of that.
    void put_back_if_serial(const Function &f) const {
        const LoopLevel level = locked(f.schedule().compute_level());
        if (level.is_inlined() || level.is_root() || has_loop_schedule(f)) return;
        Func(f)
            .store_at(LoopLevel::inlined())
            .compute_at(leftovers_.contains(f.name()) ? LoopLevel::root() : LoopLevel::inlined());
    }

    const Estimates &estimates_;
    Names ours_, leftovers_;
    std::vector<Function> members_;
    std::vector<Func> outputs_;
    std::map<std::string, Parameter> inputs_;
    std::map<std::string, std::pair<Function, int>> originals_;
    bool is_estimated_ = true;
};

} // namespace

void load_stock_plugin(std::string name) {
    for (char &c : name) c = static_cast<char>(std::tolower(c));
    const std::filesystem::path beside_halide = library_holding(reinterpret_cast<const void *>(&load_plugin))
                                                    .replace_filename("libautoschedule_" + name + ".so");
    load_plugin(std::filesystem::exists(beside_halide) ? beside_halide.string() : "autoschedule_" + name);
}

AutoschedulerParams for_gpu(AutoschedulerParams parameters) {
    if (parameters.name == "Mullapudi2016") parameters.extra.emplace("experimental_gpu_schedule", "1");
    if (parameters.name == "Anderson2021") parameters.extra.emplace("parallelism", "132");
    return parameters;
}

std::vector<Function> schedule_leftovers(Algorithm &algorithm, const Estimates &estimates, const Partition &parts,
                                         const Target &target, const std::string &autoscheduler) {
    return Excerpt(algorithm, estimates, parts).schedule(target, for_gpu({autoscheduler}));
}

} // namespace sylvite::backend
