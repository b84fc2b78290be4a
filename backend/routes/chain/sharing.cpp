#include "backend/routes/chain/sharing.h"

#include "backend/algorithm/buffers.h"

#include <numeric>

namespace sylvite::backend {
namespace {

/// Along one dimension.
class Sharing {
public:
    Sharing(size_t dimension, Expr first, bool may_group)
        : name_(chain_axis::row(dimension)), first_(std::move(first)), may_group_(may_group) {}

    /// The length of the aligned runs over which `e`, which uses the dimension, is constant.
    Expr run_of(const Expr &e) {
        if (e.as<Variable>() != nullptr) return 1;
        if (const auto *choice = e.as<Select>(); choice != nullptr && is_launch_constant(choice->condition) &&
                                                 varies(choice->true_value) && varies(choice->false_value))
            return select(choice->condition, run_of(choice->true_value), run_of(choice->false_value));
        if (const auto *quotient = e.as<Div>();
            quotient != nullptr && e.type().is_int() && is_launch_constant(quotient->b))
            if (const Expr factor = factor_of(quotient->a); factor.defined()) {
                const Expr run = quotient->b / factor;
                return select(run > 0 && factor > 0 && quotient->b % factor == 0 && first_ % run == 0, run, 1);
            }
        Expr run;
        for (const Expr &part : children(e)) {
            if (!varies(part)) continue;
            const Expr own = run_of(part);
            run = !run.defined() || graph_equal(run, own) ? own : select(run == own, own, 1);
        }
        const Call *access = as_access(e);
        if (access != nullptr && access->param.defined() && group.defined() && !most_groups.defined())
            for (int d = 0; d < std::ssize(access->args); d++)
                if (contains(access->args[d], [&](const Expr &part) { return graph_equal(part, group); }))
                    most_groups = buffer_field(buffer_name(access), "extent", d);
        const bool is_index = access != nullptr && e.type().is_int_or_uint() && e.type().bits() <= 32 &&
                              is_launch_constant(substitute(
                                  name_, 0, std::accumulate(access->args.begin(), access->args.end(), Expr(0))));
        if (!may_group_ || !is_index || !is_const_one(run) || (group.defined() && !graph_equal(group, e))) return run;
        group = e;
        return 0;
    }

    Expr group; // A loaded index. Neighbours often load the same.
    Expr most_groups;

private:
    [[nodiscard]] bool varies(const Expr &e) const { return uses(e, {name_}); }

    /// f, if `e` is the coordinate times f.
    [[nodiscard]] Expr factor_of(const Expr &e) const {
        const auto is_coordinate = [&](const Expr &part) {
            return !has_access(part) && is_const_zero(simplify(part - variable(name_) - first_));
        };
        if (e.type() != Int(32)) return {};
        if (is_coordinate(e)) return 1;
        const auto *product = e.as<Mul>();
        if (product == nullptr) return {};
        const auto [coordinate, factor] =
            varies(product->a) ? std::pair(product->a, product->b) : std::pair(product->b, product->a);
        return is_coordinate(coordinate) && is_launch_constant(factor) ? factor : Expr();
    }

    std::string name_;
    Expr first_;
    bool may_group_;
};

} // namespace

void arrange_rows(Algorithm &algorithm, Chain &chain, const std::vector<Expr> &firsts) {
    const Expr both = cast<float>(chain.key) + cast<float>(chain.value);
    std::vector<size_t> order(chain.rows.size());
    std::iota(order.begin(), order.end(), 0);
    const auto is_free = [&](size_t d) { return !uses(both, {chain_axis::row(d)}); };
    // Grouping takes a kernel of its own, which is worth it only if nothing else would fill a tile.
    const bool may_group = std::ranges::none_of(order, is_free);
    for (const size_t d : order) {
        Sharing sharing(d, firsts[d], may_group && !chain.group.defined());
        chain.rows[d].sharers = is_free(d) ? chain.rows[d].extent : sharing.run_of(both);
        if (sharing.group.defined())
            std::tie(chain.group, chain.most_groups) = std::pair(sharing.group, sharing.most_groups);
    }

    const auto rank = [&](size_t d) {
        const Names own = {chain_axis::row(d)};
        return std::tuple(chain.group.defined() && uses(chain.group, own), is_free(d), uses(all_of(chain.mask), own));
    };
    std::ranges::stable_sort(order, {}, rank);
    Bindings renamed;
    const std::vector<RowDimension> unsorted = chain.rows;
    for (size_t d = 0; d < order.size(); d++) {
        renamed[chain_axis::row(order[d])] = variable(chain_axis::row(d));
        chain.rows[d] = unsorted[order[d]];
    }
    for (Expr *e : chain.formulas()) *e = algorithm.bind(*e, renamed);
}

} // namespace sylvite::backend
