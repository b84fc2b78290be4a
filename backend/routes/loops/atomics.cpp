#include "backend/routes/loops/atomics.h"

namespace sylvite::backend {
namespace {

class AtomicExposer : public IRMutator {
    using IRMutator::visit;

    /// `e` with the Lets put back, or only those whose values hold something `wanted`.
    [[nodiscard]] Expr without_lets(const Expr &e, const std::function<bool(const Expr &)> &wanted = {}) const {
        std::map<std::string, Expr> values;
        const auto put_back = [&](const Expr &into) {
            Expr result = substitute_in_all_lets(into);
            for (const auto &[name, value] : values) result = graph_substitute(name, value, result);
            return result;
        };
        for (const LetStmt *let : lets_)
            if (const Expr value = put_back(let->value); !wanted || contains(value, wanted)) values[let->name] = value;
        return put_back(e);
    }

    Stmt visit(const LetStmt *op) override {
        lets_.push_back(op);
        Stmt result = IRMutator::visit(op);
        lets_.pop_back();
        return result;
    }

    Stmt visit(const Atomic *op) override {
        const ScopedValue<bool> atomic(is_atomic_, op->mutex_name.empty());
        return IRMutator::visit(op);
    }

    Stmt visit(const Store *op) override {
        if (!is_atomic_) return op;
        const auto is_own_load = [&](const Expr &e) {
            return e.as<Load>() != nullptr && e.as<Load>()->name == op->name;
        };
        Expr value = without_lets(op->value, is_own_load);
        const std::vector<Expr> loads = find_outermost(value, is_own_load);
        const Expr place = without_lets(op->index);
        bool reads_its_place = false;
        for (const Expr &e : loads) {
            const auto *load = e.as<Load>();
            const Expr own = without_lets(load->index);
            if (!graph_equal(own, place) && !(own.type() == place.type() && can_prove(own == place))) continue;
            reads_its_place = true;
            value = graph_substitute(
                e,
                Load::make(load->type, load->name, op->index, load->image, load->param, load->predicate, op->alignment),
                value);
        }
        require(loads.empty() || reads_its_place, "the atomic update of `", plain_name(op->name),
                "` reads other elements of it than the one that it writes; remove atomic()");
        return loads.empty() ? op : Store::make(op->name, value, op->index, op->param, op->predicate, op->alignment);
    }

    std::vector<const LetStmt *> lets_;
    bool is_atomic_ = false;
};

} // namespace

Stmt expose_atomic_updates(const Stmt &loops) {
    return AtomicExposer().mutate(loops);
}

} // namespace sylvite::backend
