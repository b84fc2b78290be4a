#include "backend/printing/scalar.h"

#include "backend/algorithm/builtins.h"

#include <bit>
#include <charconv>
#include <cmath>

namespace sylvite::backend {
namespace {

bool is_half(Type type) {
    return type.is_float() && type.bits() == 16;
}

std::string float_literal(double value, int bits) {
    if (!std::isfinite(value))
        return bits == 64
                   ? concat("__longlong_as_double(", std::bit_cast<uint64_t>(value), "ull)")
                   : concat("__uint_as_float(0x", std::hex, std::bit_cast<uint32_t>(static_cast<float>(value)), ")");
    std::array<char, 32> digits{};
    char *end = bits == 64 ? std::to_chars(digits.begin(), digits.end(), value).ptr
                           : std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr;
    std::string text(digits.data(), end);
    if (text.find_first_of(".e") == std::string::npos) text += ".0";
    if (bits != 64) text += "f";
    return text[0] == '-' ? "(" + text + ")" : text;
}

/// Halide's `name_f32` and `name_f64` functions that CUDA has as `namef` and `name`.
const Names &library_functions() {
    static const Names names = {"sqrt", "sin",   "cos",   "tan",   "asin", "acos", "atan", "atan2", "sinh", "cosh",
                                "tanh", "asinh", "acosh", "atanh", "exp",  "log",  "pow",  "floor", "ceil", "trunc"};
    return names;
}

class OperationPrinter {
public:
    OperationPrinter(const Expr &e, const OperandPrinter &operand)
        : e_(e), type_(e.type().element_of()), operand_(operand) {}

    std::string print() {
        switch (e_.node_type()) {
        case IRNodeType::IntImm: return integer(e_.as<IntImm>()->value);
        case IRNodeType::UIntImm: return concat(type_name(type_), "(", e_.as<UIntImm>()->value, "u)");
        case IRNodeType::FloatImm: return typed(float_literal(e_.as<FloatImm>()->value, type_.bits()));
        case IRNodeType::Cast: return conversion(e_.as<Cast>()->value);
        case IRNodeType::Reinterpret: return reinterpretation(e_.as<Reinterpret>()->value);
        case IRNodeType::Add: return sum(e_.as<Add>());
        case IRNodeType::Sub: return infix("-");
        case IRNodeType::Mul: return infix("*");
        case IRNodeType::Div: return quotient(e_.as<Div>());
        case IRNodeType::Mod: return remainder(e_.as<Mod>());
        case IRNodeType::Min: return function("minimum");
        case IRNodeType::Max: return function("maximum");
        case IRNodeType::EQ: return infix("==");
        case IRNodeType::NE: return infix("!=");
        case IRNodeType::LT: return infix("<");
        case IRNodeType::LE: return infix("<=");
        case IRNodeType::GT: return infix(">");
        case IRNodeType::GE: return infix(">=");
        case IRNodeType::And: return infix("&&");
        case IRNodeType::Or: return infix("||");
        case IRNodeType::Not: return "(!" + operand_(e_.as<Not>()->a) + ")";
        case IRNodeType::Select: return selection();
        case IRNodeType::Call: return call(e_.as<Call>());
        default: refuse("Sylvite can't compile ", quoted(e_), " for the GPU");
        }
    }

private:
    [[nodiscard]] std::string integer(int64_t value) const {
        if (type_ == Int(32) && value >= 0) return concat(value);
        return value == INT64_MIN ? "i64(1ull << 63)" : concat(type_name(type_), "(", value, ")");
    }

    /// 16-bit floats are computed in float.
    [[nodiscard]] std::string widened(const Expr &e) const {
        return operand_(e) + (is_half(e.type()) ? ".widen()" : "");
    }

    [[nodiscard]] std::vector<std::string> operands() const {
        std::vector<std::string> all;
        for (const Expr &child : children(e_)) all.push_back(widened(child));
        return all;
    }

    /// C++ promotes small integers, so their results are cut back.
    [[nodiscard]] std::string typed(const std::string &text) const {
        if (is_half(type_)) return concat("narrow<", type_name(type_), ">(", text, ")");
        return type_.bits() < 32 && !type_.is_bool() ? concat(type_name(type_), "(", text, ")") : text;
    }

    [[nodiscard]] std::string infix(const char *sign) const {
        return typed("(" + join(operands(), concat(" ", sign, " ").c_str()) + ")");
    }

    [[nodiscard]] std::string function(const std::string &name) const {
        return typed(name + "(" + join(operands()) + ")");
    }

    [[nodiscard]] std::string selection() const {
        const std::vector<Expr> parts = children(e_);
        const std::string condition = operand_(parts[0]), yes = operand_(parts[1]), no = operand_(parts[2]);
        return concat("(", condition, " ? ", yes, " : ", no, ")");
    }

    [[nodiscard]] std::string conversion(const Expr &value) const {
        const std::string from = widened(value);
        // Halide folds a cast through int into one cast. As written it wraps, where a direct conversion may saturate.
        if (value.type().is_float() && type_.is_int_or_uint() && !type_.is_bool() && type_ != Int(32) &&
            type_.bits() <= 32)
            return concat(type_name(type_), type_.bits() == 32 ? "(i64(" : "(i32(", from, "))");
        if (!is_half(type_))
            return is_half(value.type()) && type_ == Float(32) ? from : type_name(type_) + "(" + from + ")";
        return typed(value.type().is_float() && value.type().bits() <= 32 ? from : "float(" + from + ")");
    }

    [[nodiscard]] std::string reinterpretation(const Expr &value) const {
        require(value.type().bits() == type_.bits(), "Sylvite can't compile ", quoted(e_), ", which changes the lanes");
        return concat("reinterpret<", type_name(type_), ">(", operand_(value), ")");
    }

    [[nodiscard]] std::string sum(const Add *op) const {
        const Call *other = is_const_one(op->a) ? op->b.as<Call>() : is_const_one(op->b) ? op->a.as<Call>() : nullptr;
        return other != nullptr && other->name == erf_builtin ? "one_plus_erf(" + operand_(other->args[0]) + ")"
                                                              : infix("+");
    }

    static std::optional<int> power_of_two(const Expr &e) { return is_const_power_of_two_integer(e); }

    [[nodiscard]] std::string quotient(const Div *op) const {
        if (type_.is_float()) return type_.bits() == 64 ? infix("/") : function("quick_divide");
        if (const std::optional<int> shift = power_of_two(op->b))
            return typed(concat("(", operand_(op->a), " >> ", *shift, ")"));
        return function("euclidean_div");
    }

    [[nodiscard]] std::string remainder(const Mod *op) const {
        if (type_.is_float()) return function("floored_mod");
        if (power_of_two(op->b)) return typed(concat("(", operand_(op->a), " & (", operand_(op->b), " - 1))"));
        return function("euclidean_mod");
    }

    [[nodiscard]] std::string shift(const Call *op, bool left) const {
        const Expr &amount = op->args[1];
        const std::string value = operand_(op->args[0]), by = operand_(amount);
        const auto shifted = [&](bool to_left, const std::string &bits) {
            return concat("(", value, to_left ? " << " : " >> ", bits, ")");
        };
        if (amount.type().is_uint() || is_positive_const(amount)) return typed(shifted(left, by));
        return typed(concat("(", by, " >= 0 ? ", shifted(left, by), " : ", shifted(!left, "-" + by), ")"));
    }

    [[nodiscard]] std::string strict(const Call *op) const {
        static const std::map<std::string, std::string> rounded = {
            {"strict_add", "add"}, {"strict_sub", "sub"}, {"strict_mul", "mul"}, {"strict_div", "div"}};
        if (!rounded.contains(op->name)) return print_operation(unstrictify_float(op), operand_);
        return function(concat(type_.bits() == 64 ? "__d" : "__f", rounded.at(op->name), "_rn"));
    }

    [[nodiscard]] std::string intrinsic(const Call *op) const {
        static const std::map<std::string, std::string> functions = {{"abs", "magnitude"},
                                                                     {"round", "rint"},
                                                                     {"popcount", "count_ones"},
                                                                     {"count_leading_zeros", "leading_zeros"},
                                                                     {"count_trailing_zeros", "trailing_zeros"}};
        static const std::map<std::string, std::string> operators = {{"bitwise_and", "&"},
                                                                     {"bitwise_or", "|"},
                                                                     {"bitwise_xor", "^"},
                                                                     {"div_round_to_zero", "/"},
                                                                     {"mod_round_to_zero", "%"}};
        static const Names hints = {"likely", "likely_if_innermost", "promise_clamped"};
        const std::vector<Expr> &args = op->args;
        if (functions.contains(op->name)) return function(functions.at(op->name));
        if (operators.contains(op->name)) return infix(operators.at(op->name).c_str());
        if (hints.contains(op->name)) return operand_(args[0]);
        // A broken promise must not lead outside a buffer.
        if (op->is_intrinsic(Call::unsafe_promise_clamped)) return operand_(clamp(args[0], args[1], args[2]));
        if (op->is_strict_float_intrinsic()) return strict(op);
        if (op->is_intrinsic(Call::bitwise_not))
            return typed(concat(type_.is_bool() ? "(!" : "(~", operand_(args[0]), ")"));
        if (op->is_intrinsic(Call::shift_left)) return shift(op, true);
        if (op->is_intrinsic(Call::shift_right)) return shift(op, false);
        if (op->is_intrinsic(Call::lerp)) return operand_(lower_lerp(op->type, args[0], args[1], args[2], Target()));
        if (op->is_intrinsic(Call::mux)) return operand_(lower_mux(op));
        if (op->is_intrinsic(Call::absd))
            return operand_(cast(op->type, select(args[0] < args[1], args[1] - args[0], args[0] - args[1])));
        const Expr lowered = lower_intrinsic(op);
        require(lowered.defined(), "Sylvite can't compile the intrinsic `", op->name, "` for the GPU");
        return operand_(lowered);
    }

    [[nodiscard]] std::string call(const Call *op) const {
        if (op->is_intrinsic()) return intrinsic(op);
        if (const auto format = decoded_format(e_)) return concat(*format, "{", operand_(op->args[0]), "}.widen()");
        if (const auto format = encoded_format(e_))
            return concat("narrow<", *format, ">(", operand_(op->args[0]), ").bits");
        if (op->name == erf_builtin) return function("erff");
        if (op->name == e2m1_builtin || op->name == e8m0_builtin)
            return operand_(substitute_in_all_lets(expand_builtin(e_)));

        static const std::map<std::string, std::string> renamed = {{"is_nan", "isnan"},
                                                                   {"is_inf", "isinf"},
                                                                   {"is_finite", "isfinite"},
                                                                   {"fast_inverse", "quick_inverse"},
                                                                   {"fast_inverse_sqrt", "rsqrtf"}};
        static const std::map<std::string, double> constants = {
            {"inf", INFINITY}, {"neg_inf", -INFINITY}, {"nan", NAN}};
        const size_t split = op->name.rfind("_f");
        const std::string stem = op->name.substr(0, split),
                          bits = split == std::string::npos ? "" : op->name.substr(split + 2);
        if (bits == "16" || bits == "32" || bits == "64") {
            if ((stem == "exp" || stem == "sqrt") && bits != "64") return function("quick_" + stem);
            if (renamed.contains(stem)) return function(renamed.at(stem));
            if (constants.contains(stem)) return typed(float_literal(constants.at(stem), type_.bits()));
            if (library_functions().contains(stem)) return function(bits == "64" ? stem : stem + "f");
        }
        refuse("Sylvite can't compile a call to `", op->name, "` for the GPU");
    }

    const Expr &e_;
    Type type_;
    const OperandPrinter &operand_;
};

} // namespace

std::string type_name(Type type) {
    require(!type.is_handle(), "Sylvite can't pass a Handle to the GPU");
    if (type.is_bool()) return "bool";
    if (type.is_bfloat()) return "bf16";
    if (type.is_float()) return type.bits() == 16 ? "f16" : type.bits() == 32 ? "float" : "double";
    return concat(type.is_int() ? "i" : "u", type.bits());
}

std::string print_operation(const Expr &e, const OperandPrinter &operand) {
    return OperationPrinter(e, operand).print();
}

std::optional<std::pair<Expr, std::string>> as_narrowing(const Expr &e) {
    if (const auto format = encoded_format(e)) return std::pair(e.as<Call>()->args[0], *format);
    const auto *conversion = e.as<Cast>();
    if (conversion == nullptr || !is_half(e.type()) || conversion->value.type() != Float(32)) return std::nullopt;
    return std::pair(conversion->value, type_name(e.type()));
}

Expr instruction_estimate(const Expr &e, const std::function<bool(const Expr &)> &free) {
    constexpr int slow_operation = 8;
    ExprSet seen;
    const std::function<Expr(const Expr &)> count = [&](const Expr &node) -> Expr {
        if (!seen.insert(node).second || free(node)) return 0;
        if (as_access(node) != nullptr) return slow_operation;
        if (const auto *choice = node.as<Select>(); choice != nullptr && is_known_to_host(choice->condition)) {
            ExprSet other_arm = seen;
            const Expr if_true = count(choice->true_value);
            seen.swap(other_arm);
            const Expr if_false = count(choice->false_value);
            seen.merge(other_arm);
            return select(choice->condition, if_true, if_false);
        }
        const auto *call = node.as<Call>();
        const bool is_slow = relaxed(node).as<Div>() != nullptr ||
                             (call != nullptr && call->is_extern() && !decoded_format(node) && !encoded_format(node));
        const bool is_move = node.as<Variable>() != nullptr || node.as<Reinterpret>() != nullptr;
        Expr total = is_slow ? slow_operation : is_move ? 0 : 1;
        for (const Expr &child : children(node)) total += count(child);
        return total;
    };
    return count(e);
}

} // namespace sylvite::backend
