#include "backend/host/keep_nans.h"

#include "backend/algorithm/builtins.h"
#include "backend/host/cpu_exp.h"

namespace sylvite::backend {
namespace {

Expr bits_of(const Expr &value) {
    return reinterpret(UInt(32, value.type().lanes()), value);
}

Expr has_nan_bits(const Expr &value) {
    // x86 compares signed vectors in one instruction.
    return (reinterpret(Int(32, value.type().lanes()), value) & 0x7fffffff) > 0x7f800000;
}

/// `body` with its argument computed once.
Expr with_name(const Expr &value, const std::function<Expr(const Expr &)> &body) {
    const std::string name = unique_name('t');
    return Let::make(name, value, body(variable(name, value.type())));
}

class KeepNans : public IRMutator {
    using IRMutator::visit;

    Expr visit(const Cast *op) override {
        if (!op->type.is_bfloat() || !op->value.type().is_float()) return IRMutator::visit(op);
        return with_name(cast(Float(32, op->type.lanes()), mutate(op->value)), [&](const Expr &value) {
            const Type bits = UInt(16, op->type.lanes());
            return reinterpret(op->type, select(has_nan_bits(value), make_const(bits, 0x7fff),
                                                reinterpret(bits, Cast::make(op->type, value))));
        });
    }

    Expr visit(const Call *op) override {
        // On x86, Halide computes a <= b as !(a > b), which holds for NaN.
        if (op->is_intrinsic(Call::strict_le)) {
            return with_name(mutate(op->args[0]), [&](const Expr &a) {
                return with_name(mutate(op->args[1]), [&](const Expr &b) {
                    return Call::make(op->type, Call::strict_lt, {a, b}, op->call_type) ||
                           Call::make(op->type, Call::strict_eq, {a, b}, op->call_type);
                });
            });
        }
        if (op->type.element_of() != Float(32)) return IRMutator::visit(op);
        const auto call_with = [&](const std::vector<Expr> &args) {
            return Call::make(op->type, op->name, args, op->call_type);
        };
        if (op->is_intrinsic(Call::strict_max) || op->is_intrinsic(Call::strict_min)) {
            return with_name(mutate(op->args[0]), [&](const Expr &a) {
                return with_name(mutate(op->args[1]), [&](const Expr &b) {
                    return select(has_nan_bits(a), a, has_nan_bits(b), b, call_with({a, b}));
                });
            });
        }
        // Halide's own is exp(y * log(x)), with neither's special cases.
        if (op->name == "pow_f32")
            return Call::make(op->type, "powf", {mutate(op->args[0]), mutate(op->args[1])}, Call::PureExtern);
        if (op->name == "exp_f32")
            return with_name(mutate(op->args[0]), [](const Expr &x) { return select(has_nan_bits(x), x, cpu_exp(x)); });
        if (op->name == "log_f32") {
            return with_name(mutate(op->args[0]), [&](const Expr &x) {
                return select(has_nan_bits(x) || bits_of(x) == 0x7f800000, x, call_with({x}));
            });
        }
        return IRMutator::visit(op);
    }
};

/// Halide's erf is a polynomial, which overflows to NaN long after the function has reached 1.
struct ErfLimiter : IRMutator {
    using IRMutator::mutate;
    Expr mutate(const Expr &e) override {
        struct Expander : IRGraphMutator {
            using IRGraphMutator::visit;
            Expr visit(const Call *op) override {
                constexpr float flat_from = 16;
                const Expr call = IRGraphMutator::visit(op);
                if (op->name != erf_builtin) return expand_builtin(call);
                return erf(max(min(call.as<Call>()->args[0], flat_from), -flat_from));
            }
        };
        if (!e.defined()) return e;
        const Expr marked = mark_builtins(e);
        const auto is_erf = [](const Expr &node) { return node.as<Call>() && node.as<Call>()->name == erf_builtin; };
        return contains(marked, is_erf) ? common_subexpression_elimination(Expander().mutate(marked)) : e;
    }
};

} // namespace

void limit_erf_arguments(Function f) {
    ErfLimiter limiter;
    f.mutate(&limiter);
}

void add_keep_nans_pass(Pipeline &pipeline) {
    pipeline.add_custom_lowering_pass(new KeepNans);
}

} // namespace sylvite::backend
