#include "backend/algorithm/identities.h"

#include <cmath>
#include <random>

namespace sylvite::backend {
namespace {

class RandomPoint {
public:
    explicit RandomPoint(unsigned seed) : random_(seed) {}

    double value_of(const Expr &e) {
        if (const auto known = values_.find(e); known != values_.end()) return known->second;
        const std::optional<double> value = arithmetic(relaxed(e));
        return values_[e] = value ? *value : draw(e.type());
    }

private:
    double draw(Type type) {
        const double fraction = static_cast<double>(random_()) / std::mt19937::max();
        return type.is_float() ? 0.5 + 3 * fraction : 2 + std::floor(50 * fraction);
    }

    std::optional<double> arithmetic(const Expr &e) {
        if (const auto real = as_const_float(e)) return real;
        if (const auto whole = as_const_int(e)) return *whole;
        if (const auto whole = as_const_uint(e)) return *whole;
        if (e.type().bits() < 32) return std::nullopt; // It wraps, or rounds, too soon to be ignored.
        const std::vector<Expr> operands = children(e);
        const auto operand = [&](size_t i) { return value_of(operands[i]); };
        if (e.as<Add>() != nullptr) return operand(0) + operand(1);
        if (e.as<Sub>() != nullptr) return operand(0) - operand(1);
        if (e.as<Mul>() != nullptr) return operand(0) * operand(1);
        if (e.as<Cast>() != nullptr && (e.type().is_float() || !operands[0].type().is_float())) return operand(0);
        if (e.as<Div>() != nullptr && e.type().is_float()) return operand(0) / operand(1);
        const auto *call = e.as<Call>();
        if (call != nullptr && call->name == "exp_f32") return std::exp(operand(0));
        if (call != nullptr && call->name == "fast_inverse_f32") return 1 / operand(0);
        if (call != nullptr && call->name == "pow_f32" && is_const(operands[1]))
            return std::pow(operand(0), operand(1));
        return std::nullopt;
    }

    std::mt19937 random_;
    ExprMap<double> values_;
};

} // namespace

bool is_identity(const Expr &a, const Expr &b) {
    constexpr unsigned points = 8;
    constexpr double tolerance = 1e-10;
    for (unsigned seed = 1; seed <= points; seed++) {
        RandomPoint point(seed);
        const double first = point.value_of(a), second = point.value_of(b);
        if (!std::isfinite(first - second) || std::abs(first - second) > tolerance * (1 + std::abs(first)))
            return false;
    }
    return true;
}

} // namespace sylvite::backend
