#include "backend/algorithm/contests.h"

#include <cmath>

namespace sylvite::backend {
namespace {

bool is_min_or_max(const Expr &e) {
    return e.as<Min>() != nullptr || e.as<Max>() != nullptr;
}

/// What `e` is an exact conversion of, or else `e`.
Expr unwidened(const Expr &e) {
    const auto *conversion = e.as<Cast>();
    return conversion != nullptr && e.type().can_represent(conversion->value.type()) ? unwidened(conversion->value) : e;
}

class Decider : public IRGraphMutator {
public:
    Decider(const Contest &contest, Order order, bool finite) : contest_(contest), finite_(finite) {
        const std::array<std::array<double, 2>, 6> ranks = {{{1, 2}, {1, 1}, {2, 1}, {NAN, 1}, {1, NAN}, {NAN, NAN}}};
        std::tie(key_rank_, best_rank_) = std::tuple_cat(ranks.at(static_cast<size_t>(order)));
    }

    using IRGraphMutator::mutate;
    Expr mutate(const Expr &e) override {
        if (rank_of(e)) return e;
        if (const auto known = decided_.find(e); known != decided_.end()) return known->second;
        const Expr node = IRGraphMutator::mutate(e), plain = relaxed(node);
        const Expr by_order = decide_order(plain), result = by_order.defined() ? by_order : decide_logic(plain);
        return decided_[e] = result.defined() ? result : node;
    }

private:
    /// A number that compares as `e` does.
    [[nodiscard]] std::optional<double> rank_of(const Expr &e) const {
        if (is_same_value(unwidened(e), unwidened(contest_.key))) return key_rank_;
        if (is_same_value(unwidened(e), unwidened(contest_.best))) return best_rank_;
        if (!finite_ || has_access(e) || !e.type().is_float()) return std::nullopt;
        if (const auto *call = e.as<Call>(); call != nullptr && call->name == "neg_inf_f32") return -INFINITY;
        const std::optional<double> constant = as_const_float(e);
        return constant && std::isinf(*constant) ? constant : std::nullopt;
    }

    [[nodiscard]] Expr decide_order(const Expr &e) const {
        const std::vector<Expr> operands = children(e);
        const std::optional<double> a = operands.empty() ? std::nullopt : rank_of(operands[0]);
        if (const auto *call = e.as<Call>(); call != nullptr && a) {
            if (call->name.starts_with("is_nan_")) return make_bool(std::isnan(*a));
            if (finite_ && call->name.starts_with("is_inf_")) return make_bool(std::isinf(*a));
            if (finite_ && call->name.starts_with("is_finite_")) return make_bool(std::isfinite(*a));
        }
        const std::optional<double> b = a && operands.size() == 2 ? rank_of(operands[1]) : std::nullopt;
        if (!a || !b) return {};
        if (const std::optional<bool> holds = compare(e, *a, *b)) return make_bool(*holds);
        if (!is_min_or_max(e)) return {};
        // NaN wins, and of two that are alike the best stays.
        if (*a == *b || (std::isnan(*a) && std::isnan(*b)))
            return operands[is_same_value(unwidened(operands[0]), unwidened(contest_.best)) ? 0 : 1];
        return operands[std::isnan(*a) || (e.as<Max>() != nullptr ? *a > *b : *a < *b) ? 0 : 1];
    }

    static Expr decide_logic(const Expr &e) {
        const std::vector<Expr> operands = children(e);
        if (e.as<Select>() != nullptr && is_const(operands[0])) return operands[is_const_one(operands[0]) ? 1 : 2];
        if (e.as<Not>() != nullptr && is_const(operands[0])) return make_bool(is_const_zero(operands[0]));
        const bool is_or = e.as<Or>() != nullptr;
        for (size_t i = 0; (is_or || e.as<And>() != nullptr) && i < 2; i++)
            if (is_const(operands[i])) return operands[is_const_one(operands[i]) == is_or ? i : 1 - i];
        return {};
    }

    const Contest &contest_;
    bool finite_;
    double key_rank_ = 0, best_rank_ = 0;
    std::map<Expr, Expr, ExprCompare> decided_;
};

} // namespace

std::optional<bool> compare(const Expr &e, double a, double b) {
    switch (e.node_type()) {
    case IRNodeType::EQ: return a == b;
    case IRNodeType::NE: return a != b;
    case IRNodeType::LT: return a < b;
    case IRNodeType::LE: return a <= b;
    case IRNodeType::GT: return a > b;
    case IRNodeType::GE: return a >= b;
    default: return std::nullopt;
    }
}

bool is_same_value(const Expr &a, const Expr &b) {
    const auto is_strict = [](const Expr &e) { return !relaxed(e).same_as(e); };
    if (graph_equal(a, b)) return true;
    return (contains(a, is_strict) || contains(b, is_strict)) && graph_equal(strictify_float(a), strictify_float(b));
}

std::vector<Contest> contests_in(const TupleUpdate &update, const Expr &e) {
    const auto as_contest = [&](const Expr &node) -> std::optional<Contest> {
        const Expr plain = relaxed(node);
        if (!is_min_or_max(plain) && !compare(plain, 0, 0)) return std::nullopt;
        std::vector<Expr> sides = children(plain);
        if (update.uses_state(sides[0])) std::swap(sides[0], sides[1]);
        if (update.uses_state(sides[0]) || !update.varies(sides[0]) || !update.uses_state(sides[1]) ||
            update.varies(sides[1]))
            return std::nullopt;
        return Contest{sides[0], sides[1]};
    };
    std::vector<Contest> found;
    for (const Expr &node : find_outermost(e, [&](const Expr &node) { return as_contest(node).has_value(); }))
        found.push_back(*as_contest(node));
    return found;
}

Expr decide(const Expr &e, const Contest &contest, Order order, bool finite) {
    return Decider(contest, order, finite).mutate(e);
}

} // namespace sylvite::backend
