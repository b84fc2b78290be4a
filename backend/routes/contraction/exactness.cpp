#include "backend/routes/contraction/exactness.h"

#include "backend/algorithm/builtins.h"

#include <bit>
#include <cmath>

namespace sylvite::backend {
namespace {

constexpr int float_bits = 24;

int precision_of(Type type) {
    return type.is_bfloat() ? 8 : type.bits() == 16 ? 11 : float_bits;
}

/// The whole numbers that the type holds with no gap.
IntegerRange range_of_type(Type type) {
    if (type.is_float()) return {-std::ldexp(1, precision_of(type)), std::ldexp(1, precision_of(type))};
    const double count = std::ldexp(1, type.bits());
    return type.is_int() ? IntegerRange{-count / 2, count / 2 - 1} : IntegerRange{0, count - 1};
}

IntegerRange hull(std::initializer_list<double> values) {
    return {std::min(values), std::max(values)};
}

/// The values that `e` passes on unchanged, but for their signs.
std::vector<Expr> chosen_among(const Expr &e) {
    if (const auto *choice = e.as<Select>()) return {choice->true_value, choice->false_value};
    if (const auto *negation = e.as<Sub>(); negation != nullptr && is_const_zero(negation->a)) return {negation->b};
    const bool passes_on =
        e.as<Min>() != nullptr || e.as<Max>() != nullptr || Call::as_intrinsic(e, {Call::abs}) != nullptr;
    return passes_on ? children(e) : std::vector<Expr>();
}

std::optional<IntegerRange> range_of_bit_operation(const Call *call, IntegerRange a, IntegerRange b) {
    if (call->is_intrinsic(Call::shift_right) && b.least >= 0) {
        const double most = std::ldexp(1, -static_cast<int>(std::min(b.least, 64.0)));
        return hull({std::floor(a.least * most), std::floor(a.most * most), 0});
    }
    if (call->is_intrinsic(Call::bitwise_and) && (a.least >= 0 || b.least >= 0))
        return IntegerRange{0, std::min(a.least >= 0 ? a.most : b.most, b.least >= 0 ? b.most : a.most)};
    if (call->is_intrinsic({Call::bitwise_or, Call::bitwise_xor}) && a.least >= 0 && b.least >= 0)
        return IntegerRange{0, std::exp2(std::ceil(std::log2(std::max(a.most, b.most) + 1))) - 1};
    return std::nullopt;
}

class Ranges {
public:
    std::optional<IntegerRange> of(const Expr &e) {
        if (const auto found = known_.find(e); found != known_.end()) return found->second;
        const IntegerRange all = range_of_type(e.type());
        std::optional<IntegerRange> range = unwrapped(relaxed(e));
        if (!range || !range->is_within(all.least, all.most))
            range = e.type().is_float() ? std::nullopt : std::optional(all);
        return known_[e] = range;
    }

private:
    std::optional<IntegerRange> unwrapped(const Expr &e) {
        if (const auto value = as_const_float(e))
            return *value == std::floor(*value) ? std::optional(hull({*value})) : std::nullopt;
        if (const auto value = as_const_int(e)) return hull({static_cast<double>(*value)});
        if (const auto value = as_const_uint(e)) return hull({static_cast<double>(*value)});
        if (const auto *conversion = e.as<Cast>()) return of(conversion->value);
        const std::vector<Expr> parts = e.as<Select>() != nullptr ? chosen_among(e) : children(e);
        if (as_access(e) != nullptr || parts.size() != 2) return std::nullopt;
        const std::optional<IntegerRange> a = of(parts[0]), b = of(parts[1]);
        if (!a || !b) return std::nullopt;
        const bool divides = !e.type().is_float() && b->least > 0;
        switch (e.node_type()) {
        case IRNodeType::Add: return hull({a->least + b->least, a->most + b->most});
        case IRNodeType::Sub: return hull({a->least - b->most, a->most - b->least});
        case IRNodeType::Mul:
            return hull({a->least * b->least, a->least * b->most, a->most * b->least, a->most * b->most});
        case IRNodeType::Min: return hull({std::min(a->least, b->least), std::min(a->most, b->most)});
        case IRNodeType::Max: return hull({std::max(a->least, b->least), std::max(a->most, b->most)});
        case IRNodeType::Select: return hull({a->least, a->most, b->least, b->most});
        case IRNodeType::Mod: return divides ? std::optional(hull({0, b->most - 1})) : std::nullopt;
        case IRNodeType::Div:
            return divides ? std::optional(hull({std::floor(a->least / b->least), std::floor(a->most / b->least), 0}))
                           : std::nullopt;
        case IRNodeType::Call: return range_of_bit_operation(e.as<Call>(), *a, *b);
        default: return std::nullopt;
        }
    }

    std::map<Expr, std::optional<IntegerRange>, ExprCompare> known_;
};

int bits_of_constant(double value) {
    int exponent = 0;
    const auto digits = static_cast<uint64_t>(std::ldexp(std::abs(std::frexp(value, &exponent)), 53));
    return !std::isfinite(value) || digits == 0 ? 1 : 53 - std::countr_zero(digits);
}

int bits_of_operation(const Expr &e) {
    if (const auto value = as_const_float(e)) return bits_of_constant(*value);
    if (const auto range = integer_range(e))
        return std::max(static_cast<int>(std::ceil(std::log2(std::max({-range->least, range->most, 1.0})))), 1);
    if (decoded_format(e)) return 4;
    if (is_builtin(e, e2m1_builtin)) return 2;
    if (is_builtin(e, e8m0_builtin)) return 1;
    if (const auto *conversion = e.as<Cast>(); conversion != nullptr && conversion->value.type().is_float())
        return significant_bits(conversion->value);
    if (const auto *product = e.as<Mul>()) {
        const int a = significant_bits(product->a), b = significant_bits(product->b);
        return a == 1 || b == 1 ? a + b - 1 : a + b;
    }
    if (const auto *quotient = e.as<Div>();
        quotient != nullptr && is_const(quotient->b) && significant_bits(quotient->b) == 1)
        return significant_bits(quotient->a);
    int most = 0;
    for (const Expr &choice : chosen_among(e)) most = std::max(most, significant_bits(choice));
    return most > 0 ? most : float_bits;
}

} // namespace

std::optional<IntegerRange> integer_range(const Expr &e) {
    return Ranges().of(e);
}

int significant_bits(const Expr &e) {
    return std::min(bits_of_operation(relaxed(e)), precision_of(e.type()));
}

bool is_exact_in(Type half, const Expr &given) {
    const Expr e = relaxed(given);
    if (e.type() == half) return true;
    if (const auto range = integer_range(e);
        range && range->is_within(range_of_type(half).least, range_of_type(half).most))
        return true;
    if (const auto value = as_const_float(e)) return as_const_float(make_const(half, *value)) == value;
    if (decoded_format(e) || is_builtin(e, e2m1_builtin) || (half.is_bfloat() && is_builtin(e, e8m0_builtin)))
        return true;
    if (const auto *conversion = e.as<Cast>())
        return conversion->value.type().is_float() && is_exact_in(half, conversion->value) &&
               (e.type().bits() > 16 || is_exact_in(e.type(), conversion->value));
    const std::vector<Expr> choices = chosen_among(e);
    return !choices.empty() &&
           std::ranges::all_of(choices, [&](const Expr &choice) { return is_exact_in(half, choice); });
}

} // namespace sylvite::backend
