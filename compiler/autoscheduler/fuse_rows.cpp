#include "compiler/autoscheduler/fuse_rows.h"

#include "backend/routes/contraction/match.h"
#include "backend/routes/rows/layout.h"

#include <ranges>

namespace sylvite::backend {
namespace {

constexpr int64_t shortest_row = 16; // Less is a filter's taps, which one thread should sum.

class RowSearch {
public:
    RowSearch(Algorithm &algorithm, const Estimates &estimates, Reasons &reasons)
        : algorithm_(algorithm), estimates_(estimates), reasons_(reasons) {}

    std::vector<std::vector<Function>> run(const std::vector<Function> &contractions, Names written) {
        const auto is_free = [&](const Function &f) {
            return !reasons_.contains(f.name()) && !has_func(contractions, f.name());
        };
        for (const Function &output : contractions)
            for (const Function &f : match_contraction(algorithm_, output, {Precision::exact, is_free}).written)
                written.insert(f.name());
        // Consumers come first, since they decide which reductions are stored.
        for (const Function &f : std::views::reverse(algorithm_.funcs()))
            if (algorithm_.is_stored(f) && !written.contains(f.name())) settle(f);

        std::vector<std::vector<Function>> kernels;
        bool follows_kernel = false;
        for (const Function &f : algorithm_.funcs()) {
            if (!algorithm_.is_stored(f)) continue;
            const bool is_kernel = !written.contains(f.name()) && !reasons_.contains(f.name());
            if (is_kernel && !(follows_kernel && join_kernel(kernels.back(), f))) kernels.push_back({f});
            follows_kernel = is_kernel;
        }
        return kernels;
    }

private:
    /// An output along the row must be the row that is reduced, since the kernel needs them equally long.
    void require_one_row(const RowChain &chain) const {
        const auto lines_of = [&](const Expr &e) {
            return find_outermost(
                e, [&](const Expr &node) { return as_access(node) != nullptr && uses(node, {axis::column}); });
        };
        ExprSet written_from;
        for (const RowOutput &output : chain.outputs)
            for (const Expr &line : output.span == Span::element ? lines_of(output.value) : std::vector<Expr>())
                written_from.insert(line);
        for (const RowReduction &reduction : chain.reductions) {
            if (reduction.span != Span::row) continue;
            require(as_const_int(reduction.extent).value_or(shortest_row) >= shortest_row, "`", reduction.name,
                    "` has only ", reduction.extent, " terms");
            if (chain.outputs[0].span != Span::element) continue;
            const auto extent = estimates_.value_of(reduction.extent), columns = estimates_.value_of(chain.columns);
            require((!extent || !columns || extent == columns) &&
                        std::ranges::any_of(lines_of(reduction.term),
                                            [&](const Expr &e) { return written_from.contains(e); }),
                    "`", reduction.name, "` reduces another row than the one that is written");
        }
    }

    /// Why these can't be one kernel, if they can't.
    std::optional<std::string> objection(const std::vector<Function> &outputs) {
        try {
            const RowChain chain = match_rows(algorithm_, outputs);
            require_one_row(chain);
            derive_layout({}, chain, analyse_streams(chain), {80, 0});
            return std::nullopt;
        } catch (const BuildError &error) {
            return error.what();
        }
    }

    /// What does not fit with its reductions inside is tried again with them stored, one by one.
    void settle(const Function &f) {
        std::optional<std::string> reason = reasons_.contains(f.name()) ? reasons_.at(f.name()) : objection({f});
        for (const Function &reduction : reason ? outermost_reductions(algorithm_, f) : std::vector<Function>()) {
            store(reduction);
            if (!reasons_.contains(f.name())) reason = objection({f});
            if (!reason) break;
        }
        if (reason) reasons_.emplace(f.name(), *reason);
    }

    /// Neighbours that need the same reductions read their row once.
    bool join_kernel(std::vector<Function> &kernel, const Function &f) {
        const Names own = algorithm_.reductions_within(f);
        const std::map<std::string, Function> producers = find_transitive_calls(f);
        const bool shares = std::ranges::any_of(kernel, [&](const Function &member) {
            const Names theirs = algorithm_.reductions_within(member);
            const bool reduces = member.has_update_definition() || !theirs.empty();
            return (reduces && producers.contains(member.name())) ||
                   std::ranges::any_of(theirs, [&](const std::string &name) { return own.contains(name); });
        });
        if (!shares) return false;
        kernel.push_back(f);
        if (!objection(kernel)) return true;
        kernel.pop_back();
        return false;
    }

    Algorithm &algorithm_;
    const Estimates &estimates_;
    Reasons &reasons_;
};

} // namespace

std::vector<std::vector<Function>> fuse_rows(Algorithm &algorithm, const Estimates &estimates,
                                             const std::vector<Function> &contractions, const Names &in_chains,
                                             Reasons &reasons) {
    return RowSearch(algorithm, estimates, reasons).run(contractions, in_chains);
}

} // namespace sylvite::backend
