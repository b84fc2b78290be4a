#include "backend/algorithm/streaming.h"

#include <cmath>

namespace sylvite::backend {
namespace {

/// A value, and where it may differ from a fold's identity. An undefined value is the identity everywhere.
struct Masked {
    Expr is_live, value;
};

Expr both_hold(const Expr &a, const Expr &b) {
    return is_const_one(a) ? b : is_const_one(b) ? a : a && b;
}

/// The argument x of exp(x), or of a constant's power in those terms.
Expr exponent_of(const Expr &e) {
    const auto *call = e.as<Call>();
    if (call != nullptr && call->name == "exp_f32") return call->args[0];
    if (call == nullptr || call->name != "pow_f32") return {};
    const double base = as_const_float(call->args[0]).value_or(0);
    return base > 1 ? Mul::make(call->args[1], make_const(Float(32), std::log(base))) : Expr();
}

const Cast *as_float_cast(const Expr &e) {
    const auto *conversion = e.as<Cast>();
    return conversion != nullptr && e.type().is_float() && conversion->value.type().is_float() ? conversion : nullptr;
}

class Unmasker {
public:
    explicit Unmasker(const Algorithm &algorithm) : algorithm_(algorithm) {}

    /// `identity` is 0 or an infinity.
    [[nodiscard]] Masked unmask(const Expr &original, double identity) const {
        const Expr e = relaxed(original);
        if (e.type().is_float() && !has_access(e) && !contains(e, is_variable) &&
            as_const_float(simplify(e)) == identity)
            return {const_false(), {}};
        if (const auto *choice = e.as<Select>()) return unmask_choice(choice, identity);
        if (const Cast *conversion = as_float_cast(e))
            return through(e, conversion->value, identity, [&](const Expr &v) { return Cast::make(e.type(), v); });
        if (const Expr exponent = exponent_of(e); exponent.defined() && identity == 0)
            return through(e, exponent, -INFINITY, [](const Expr &v) { return exp(v); });
        if (const auto *op = e.as<Mul>(); op != nullptr && identity == 0) return of_both(op, identity);
        if (const auto *op = e.as<Add>(); op != nullptr && identity != 0) return of_both(op, identity);
        if (const auto *op = e.as<Sub>(); op != nullptr && identity != 0) return of_first(op, identity);
        if (const auto *op = e.as<Mul>(); op != nullptr && is_positive_const(op->b)) return of_first(op, identity);
        if (const auto *op = e.as<Div>(); op != nullptr && (identity == 0 || is_positive_const(op->b)))
            return of_first(op, identity);
        return {const_true(), original};
    }

private:
    static bool is_variable(const Expr &e) { return e.as<Variable>() != nullptr; }

    [[nodiscard]] Masked through(const Expr &whole, const Expr &part, double identity,
                                 const std::function<Expr(const Expr &)> &rebuild) const {
        const Masked inner = unmask(part, identity);
        if (inner.value.same_as(part)) return {inner.is_live, whole};
        return {inner.is_live, inner.value.defined() ? rebuild(inner.value) : Expr()};
    }

    template <class Op>
    [[nodiscard]] Masked of_first(const Op *op, double identity) const {
        return through(op, op->a, identity, [&](const Expr &a) { return Op::make(a, op->b); });
    }

    template <class Op>
    [[nodiscard]] Masked of_both(const Op *op, double identity) const {
        const Masked a = unmask(op->a, identity), b = unmask(op->b, identity);
        if (!a.value.defined() || !b.value.defined()) return {const_false(), {}};
        const Expr is_live = both_hold(a.is_live, b.is_live);
        // An added or multiplied mask leaves a 0 or a 1 behind.
        const auto is_neutral = [&](const Expr &v) { return identity == 0 ? is_const_one(v) : is_const_zero(v); };
        if (is_neutral(a.value) || is_neutral(b.value)) return {is_live, is_neutral(a.value) ? b.value : a.value};
        return {is_live, a.value.same_as(op->a) && b.value.same_as(op->b) ? Expr(op) : Op::make(a.value, b.value)};
    }

    [[nodiscard]] Masked unmask_choice(const Select *choice, double identity) const {
        const Expr condition = choice->condition;
        const Masked a = unmask(choice->true_value, identity), b = unmask(choice->false_value, identity);
        const bool is_mask = !contains(condition, [&](const Expr &e) { return algorithm_.is_inline_reduction(e); });
        if (a.value.defined() && b.value.defined()) {
            if (graph_equal(a.is_live, b.is_live)) return {a.is_live, Select::make(condition, a.value, b.value)};
            if (!is_mask) return {const_true(), choice};
            return {Select::make(condition, a.is_live, b.is_live), Select::make(condition, a.value, b.value)};
        }
        const Masked &live = a.value.defined() ? a : b;
        if (!live.value.defined()) return live;
        const Expr chosen = a.value.defined() ? condition : !condition;
        if (is_mask) return {both_hold(chosen, live.is_live), live.value};
        return {live.is_live, Select::make(chosen, live.value, make_const(choice->type, identity))};
    }

    const Algorithm &algorithm_;
};

class Factoriser {
public:
    Factoriser(const std::string &axis, const std::function<bool(const Expr &)> &is_earlier_result, StreamedFold &fold)
        : axis_{axis}, is_earlier_result_(is_earlier_result), fold_(fold) {}

    [[nodiscard]] bool is_late(const Expr &e) const { return contains(e, is_earlier_result_); }

    /// Gives the part of `e` that stays in the term, or nothing, and applies the rest to the fold's result.
    Expr keep(const Expr &original) {
        const Expr e = relaxed(original);
        if (!is_late(e)) return original;
        if (!uses(e, axis_)) {
            fold_.result = Mul::make(fold_.result, cast<float>(e));
            return {};
        }
        if (const auto *op = e.as<Mul>()) {
            const Expr a = keep(op->a), b = keep(op->b);
            return !a.defined() ? b : !b.defined() ? a : Mul::make(a, b);
        }
        if (const auto *op = e.as<Div>(); op != nullptr && !uses(op->b, axis_)) {
            Expr dividend = keep(op->a);
            fold_.result = Div::make(fold_.result, cast<float>(op->b));
            return dividend;
        }
        if (const auto *op = e.as<Div>(); op != nullptr && !is_late(op->b)) {
            const Expr dividend = keep(op->a);
            return Div::make(dividend.defined() ? dividend : make_one(e.type()), op->b);
        }
        // The rounding stays, though it now comes before the factors that were moved out.
        if (const Cast *conversion = as_float_cast(e)) return Cast::make(e.type(), keep(conversion->value));
        if (const auto *choice = e.as<Select>(); choice != nullptr && is_const_zero(choice->false_value))
            return keep_choice(choice);
        const Expr exponent = exponent_of(e);
        require(exponent.defined() && !fold_.exponent.defined(), refusal(e));
        const auto [varying, offset] = separate(exponent);
        fold_.exponent = varying;
        // The peak is a rounded product. Fused with the same product unrounded, it would leave the rounding as an
        // exponent.
        const Expr difference = Call::make(Float(32), Call::strict_add, {streamed::peak, offset}, Call::PureIntrinsic);
        fold_.result = Mul::make(fold_.result, exp(difference));
        return streamed::exponential;
    }

    static std::string refusal(const Expr &e) {
        return concat(quoted(e), " mixes an earlier fold's result with what varies along the axis; a sum's term may "
                                 "use such a result only as a factor, or as in one exp(x - result)");
    }

private:
    Expr keep_choice(const Select *choice) {
        Expr kept = keep(choice->true_value);
        const Expr condition = choice->condition;
        if (!uses(condition, axis_)) {
            fold_.result = Select::make(condition, fold_.result, make_zero(Float(32)));
            return kept;
        }
        require(!is_late(condition), refusal(condition));
        if (fold_.exponent.defined()) fold_.exponent = Select::make(condition, fold_.exponent, Float(32).min());
        return Select::make(condition, kept.defined() ? kept : make_one(choice->type), choice->false_value);
    }

    /// `e` as the sum of what varies along the axis, and what may use earlier results.
    [[nodiscard]] std::pair<Expr, Expr> separate(const Expr &original) const {
        const Expr e = relaxed(original), zero = make_zero(Float(32));
        if (!is_late(e)) return {original, zero};
        if (!uses(e, axis_)) return {zero, original};
        const auto plus = [](const Expr &a, const Expr &b) {
            return is_const_zero(a) ? b : is_const_zero(b) ? a : a + b;
        };
        const auto minus = [](const Expr &a, const Expr &b) { return is_const_zero(b) ? a : a - b; };
        const auto of_sum = [&](const auto *op, const auto &join) {
            const auto [a, a_offset] = separate(op->a);
            const auto [b, b_offset] = separate(op->b);
            return std::pair(join(a, b), join(a_offset, b_offset));
        };
        if (const auto *op = e.as<Add>()) return of_sum(op, plus);
        if (const auto *op = e.as<Sub>()) return of_sum(op, minus);
        const auto is_scale = [&](const Expr &factor) { return !uses(factor, axis_) && !is_late(factor); };
        if (const auto *op = e.as<Div>(); op != nullptr && is_scale(op->b)) {
            const auto [varying, offset] = separate(op->a);
            return {varying / op->b, offset / op->b};
        }
        const auto *product = e.as<Mul>();
        require(product != nullptr && (is_scale(product->a) || is_scale(product->b)), refusal(e));
        const Expr scale = is_scale(product->b) ? product->b : product->a;
        const auto [varying, offset] = separate(is_scale(product->b) ? product->a : product->b);
        return {varying * scale, offset * scale};
    }

    Names axis_;
    const std::function<bool(const Expr &)> &is_earlier_result_;
    StreamedFold &fold_;
};

} // namespace

Expr identity_of(Fold fold) {
    return fold == Fold::sum ? make_zero(Float(32)) : fold == Fold::maximum ? Float(32).min() : Float(32).max();
}

std::vector<Expr> conjuncts_of(const Expr &e) {
    const auto *both = e.as<And>();
    if (both == nullptr) return is_const_one(e) ? std::vector<Expr>() : std::vector{e};
    std::vector<Expr> all = conjuncts_of(both->a);
    for (const Expr &condition : conjuncts_of(both->b))
        if (std::ranges::none_of(all, [&](const Expr &known) { return graph_equal(known, condition); }))
            all.push_back(condition);
    return all;
}

Expr all_of(const std::vector<Expr> &conditions) {
    Expr all = const_true();
    for (const Expr &condition : conditions) all = both_hold(all, condition);
    return all;
}

void StreamedFold::keep_only(const ExprSet &shared, Fold fold) {
    const auto own = std::ranges::stable_partition(mask, [&](const Expr &e) { return shared.contains(e); });
    if (own.empty()) return;
    const Expr is_live = all_of({own.begin(), own.end()});
    mask.erase(own.begin(), own.end());
    if (exponent.defined()) exponent = Select::make(is_live, exponent, Float(32).min());
    term = Select::make(is_live, term, identity_of(fold));
}

StreamedFold stream_fold(const Algorithm &algorithm, const Expr &term, Fold fold, const std::string &axis,
                         const std::function<bool(const Expr &)> &is_earlier_result) {
    const Masked masked = Unmasker(algorithm).unmask(term, as_const_float(identity_of(fold)).value_or(0));
    StreamedFold streamed{conjuncts_of(masked.is_live), {}, {}, streamed::total};
    const Expr value = masked.value.defined() ? masked.value : identity_of(fold);
    Factoriser factoriser(axis, is_earlier_result, streamed);
    require(fold == Fold::sum || !factoriser.is_late(value), Factoriser::refusal(value));
    streamed.term = factoriser.keep(value);
    if (!streamed.term.defined()) streamed.term = make_one(Float(32));

    // Where a select spares the formula a factor that is not finite, as when no element is live, it spares the result.
    const auto is_guard = [&](const Expr &e) {
        const auto *choice = e.as<Select>();
        return choice != nullptr && uses(choice->condition, {axis}) && factoriser.is_late(e) &&
               (is_const_zero(choice->true_value) || is_const_zero(choice->false_value));
    };
    if (contains(term, is_guard)) streamed.result = select(streamed::total == 0.0F, 0.0F, streamed.result);
    return streamed;
}

} // namespace sylvite::backend
