#include "backend/routes/loops/assumptions.h"

#include "abi/narrow_indices.h"
#include "backend/algorithm/buffers.h"

#include <bit>
#include <numeric>

namespace sylvite::backend {
namespace {

/// Knows what the kernel defines for itself, and gathers the conditions on the rest.
class KernelMutator : public IRMutator {
public:
    Specialised run(const Stmt &loops) {
        Specialised result{mutate(loops), const_true()};
        for (const Expr &condition : conditions_)
            result.condition = is_const_one(result.condition) ? condition : result.condition && condition;
        return result;
    }

protected:
    using IRMutator::visit;

    Stmt visit(const For *op) override {
        const ScopedBinding<Expr> binding(values_, op->name, Expr());
        return IRMutator::visit(op);
    }
    Stmt visit(const LetStmt *op) override { return visit_let(op); }
    Expr visit(const Let *op) override { return visit_let(op); }
    Stmt visit(const Allocate *op) override {
        const ScopedBinding<MemoryType> binding(allocations_, op->name, op->memory_type);
        return IRMutator::visit(op);
    }

    [[nodiscard]] bool is_of_host(const Expr &e) const {
        return e.type().is_scalar() && !contains(e, [&](const Expr &node) {
                   if (const auto *var = node.as<Variable>()) return values_.contains(var->name);
                   return node.type().is_vector() || node.as<Load>() != nullptr || node.as<Call>() != nullptr;
               });
    }

    Scope<Expr> values_; // A loop's is undefined.
    Scope<MemoryType> allocations_;
    ExprSet conditions_;

private:
    template <class AnyLet>
    auto visit_let(const AnyLet *op) -> decltype(op->body) {
        const Expr value = mutate(op->value);
        const ScopedBinding<Expr> binding(values_, op->name, value);
        return AnyLet::make(op->name, value, mutate(op->body));
    }
};

class IndexNarrower : public KernelMutator {
    using KernelMutator::visit;

    static bool is_wide(const Expr &e) { return e.type().element_of() == Int(64); }
    static std::string narrow_name(const std::string &name) { return name + ".narrow"; }

    Expr visit(const Load *op) override {
        return Load::make(op->type, op->name, index_into(op->name, op->index), op->image, op->param,
                          mutate(op->predicate), op->alignment);
    }
    Stmt visit(const Store *op) override {
        const Expr value = mutate(op->value);
        return Store::make(op->name, value, index_into(op->name, op->index), op->param, mutate(op->predicate),
                           op->alignment);
    }
    /// An update is known by its load and its store having equal indices, so both must be narrowed alike.
    Stmt visit(const Atomic *op) override {
        return Atomic::make(op->producer_name, op->mutex_name, mutate(substitute_in_all_lets(op->body)));
    }
    Stmt visit(const LetStmt *op) override { return with_narrow_twin<LetStmt>(KernelMutator::visit(op)); }
    Expr visit(const Let *op) override { return with_narrow_twin<Let>(KernelMutator::visit(op)); }

    /// The wide value stays, for any use that is no index.
    template <class AnyLet, class Node>
    Node with_narrow_twin(const Node &let) {
        const auto *op = let.template as<AnyLet>();
        if (narrowed_.erase(op->name) == 0) return let;
        return AnyLet::make(op->name, op->value, AnyLet::make(narrow_name(op->name), narrow(op->value), op->body));
    }

    Expr index_into(const std::string &buffer, const Expr &index) {
        if (!is_wide(index)) return mutate(index);
        if (!allocations_.contains(buffer)) {
            const Expr descriptor = variable(buffer + ".buffer", type_of<halide_buffer_t *>());
            conditions_.insert(Call::make(Int(32), "sylvite_has_narrow_indices", {descriptor}, Call::Extern) != 0);
        }
        return narrow(mutate(index));
    }

    /// The low half of a sum or a product depends only on those of its operands.
    Expr narrow(const Expr &e) {
        const Type type = e.type().with_bits(32);
        if (const auto *op = e.as<Cast>(); op != nullptr && type.can_represent(op->value.type()))
            return cast(type, op->value);
        if (is_of_host(e)) {
            // Large terms might cancel, but only after their sum had overflowed.
            const Expr limit = make_const(e.type(), abi::narrow_index_limit), fits = simplify(-limit < e && e < limit);
            if (!is_const_one(fits)) conditions_.insert(fits);
            return is_const(e) && is_const_one(fits) ? simplify(cast(type, e)) : Cast::make(type, e);
        }
        if (const auto *op = e.as<Add>()) return Add::make(narrow(op->a), narrow(op->b));
        if (const auto *op = e.as<Sub>()) return Sub::make(narrow(op->a), narrow(op->b));
        if (const auto *op = e.as<Mul>()) return Mul::make(narrow(op->a), narrow(op->b));
        if (const auto *op = e.as<Ramp>()) return Ramp::make(narrow(op->base), narrow(op->stride), op->lanes);
        if (const auto *op = e.as<Broadcast>()) return Broadcast::make(narrow(op->value), op->lanes);
        if (const auto *op = e.as<Select>())
            return Select::make(op->condition, narrow(op->true_value), narrow(op->false_value));
        if (const auto *op = e.as<Variable>(); op != nullptr && values_.contains(op->name)) {
            narrowed_.insert(op->name);
            return variable(narrow_name(op->name), type);
        }
        if (const Call *op =
                Call::as_intrinsic(e, {Call::widening_add, Call::widening_sub, Call::widening_mul,
                                       Call::widen_right_add, Call::widen_right_sub, Call::widen_right_mul}))
            return narrow(lower_intrinsic(op));
        return Cast::make(type, e);
    }

    Names narrowed_; // The Lets whose low halves are wanted.
};

class VectorAligner : public KernelMutator {
public:
    explicit VectorAligner(bool may_assume) : may_assume_(may_assume) {}

private:
    using KernelMutator::visit;
    /// What the host must find true. It is nothing if no test would do.
    using Needs = std::optional<ExprSet>;

    Expr visit(const Load *op) override {
        return Load::make(op->type, op->name, mutate(op->index), op->image, op->param, mutate(op->predicate),
                          alignment_of(op, op->type));
    }
    Stmt visit(const Store *op) override {
        return Store::make(op->name, mutate(op->value), mutate(op->index), op->param, mutate(op->predicate),
                           alignment_of(op, op->value.type()));
    }

    template <class Access>
    ModulusRemainder alignment_of(const Access *op, Type type) {
        const auto *ramp = op->index.template as<Ramp>();
        const bool is_dense = ramp != nullptr && ramp->base.type().is_scalar() && is_const_one(ramp->stride);
        const bool is_global = !allocations_.contains(op->name);
        // A thread's own array must be read by elements to stay in registers.
        if (!is_dense || !is_const_one(op->predicate) || !std::has_single_bit(static_cast<unsigned>(type.lanes())) ||
            !(is_global || allocations_.get(op->name) == MemoryType::GPUShared))
            return {};
        const int elements = vector_alignment(type);
        known_.clear();
        Needs needs = to_divide(elements, ramp->base);
        if (needs && is_global) needs->insert(device_address(op->name) % (elements * type.bytes()) == 0);
        if (!needs || (!may_assume_ && !needs->empty())) return {};
        conditions_.merge(*needs);
        return {elements, 0};
    }

    static Needs both(Needs a, Needs b) {
        if (!a || !b) return std::nullopt;
        a->merge(*b);
        return a;
    }

    Needs to_divide(int divisor, const Expr &e) {
        if (divisor == 1) return ExprSet();
        if (is_of_host(e)) {
            const Expr holds = simplify(e % divisor == 0);
            if (is_const(holds)) return is_const_one(holds) ? Needs(ExprSet()) : std::nullopt;
            return ExprSet{holds};
        }
        const auto each = [&](const Expr &a, const Expr &b) {
            return both(to_divide(divisor, a), to_divide(divisor, b));
        };
        if (const auto *op = e.as<Add>()) return each(op->a, op->b);
        if (const auto *op = e.as<Sub>()) return each(op->a, op->b);
        if (const auto *op = e.as<Min>()) return each(op->a, op->b);
        if (const auto *op = e.as<Max>()) return each(op->a, op->b);
        if (const auto *op = e.as<Select>()) return each(op->true_value, op->false_value);
        if (const auto *op = e.as<Cast>(); op != nullptr && op->value.type().is_int_or_uint())
            return to_divide(divisor, op->value);
        if (const auto *op = e.as<Mul>()) {
            if (const std::optional<int64_t> factor = as_const_int(op->b))
                return to_divide(divisor / static_cast<int>(std::gcd<int64_t, int64_t>(divisor, *factor)), op->a);
            const Needs first = to_divide(divisor, op->a), second = to_divide(divisor, op->b);
            return first && (!second || first->size() < second->size()) ? first : second;
        }
        const auto *var = e.as<Variable>();
        if (var == nullptr || !values_.contains(var->name) || !values_.get(var->name).defined()) return std::nullopt;
        const auto [entry, is_new] = known_.try_emplace({var->name, divisor});
        if (is_new) entry->second = to_divide(divisor, values_.get(var->name));
        return entry->second;
    }

    bool may_assume_;
    std::map<std::pair<std::string, int>, Needs> known_; // Of the Lets that one index uses.
};

} // namespace

Specialised narrow_indices(const Stmt &loops) {
    return IndexNarrower().run(loops);
}

Specialised align_vectors(const Stmt &loops, bool may_assume) {
    return VectorAligner(may_assume).run(loops);
}

int vector_alignment(Type type) {
    return std::min(type.lanes(), 16 / type.bytes());
}

} // namespace sylvite::backend
