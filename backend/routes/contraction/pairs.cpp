#include "backend/routes/contraction/pairs.h"

#include "backend/algorithm/builtins.h"
#include "backend/printing/scalar.h"
#include "backend/routes/contraction/exactness.h"

#include <cmath>

namespace sylvite::backend {
namespace {

/// An integer that is some neighbouring bits of a loaded word: (bits ^ `flip`) + `bias`.
struct BitField {
    int word, offset, width;
    uint32_t flip = 0;
    int64_t bias = 0;

    [[nodiscard]] uint32_t mask() const { return (1U << width) - 1; }
    [[nodiscard]] bool is_like(const BitField &other) const {
        return width == other.width && flip == other.flip && bias == other.bias;
    }
};

class FieldFinder {
public:
    explicit FieldFinder(const ExprMap<HeldBits> &held) : held_(held) {}

    /// `e` may be a float.
    std::optional<BitField> field(const Expr &given) {
        const Expr e = relaxed(given);
        const std::vector<Expr> parts = children(e);
        if (e.as<Cast>() != nullptr && keeps_value(e, integer_range(parts[0])))
            if (const auto inner = field(parts[0])) return inner;
        if ((e.as<Add>() != nullptr || e.as<Sub>() != nullptr) && is_const(simplify(parts[1]))) {
            std::optional<BitField> inner = field(parts[0]);
            const auto constant = integer_range(simplify(parts[1]));
            if (!inner || !constant) return std::nullopt;
            inner->bias += static_cast<int64_t>(e.as<Add>() != nullptr ? constant->most : -constant->most);
            const auto least = static_cast<double>(inner->bias);
            return keeps_value(e, IntegerRange{least, least + inner->mask()}) ? inner : std::nullopt;
        }
        return e.type().is_float() ? std::nullopt : field_of(bits_of(e), e.type().is_int());
    }

private:
    /// A bit of a word, counted through all the words, or none. Either may be flipped.
    struct Bit {
        int source = -1;
        bool is_flipped = false;
        bool operator==(const Bit &) const = default;
    };
    using Bits = std::vector<Bit>;

    static bool keeps_value(const Expr &e, const std::optional<IntegerRange> &range) {
        const auto holds = [&](double value) {
            return e.type().is_float()
                       ? std::abs(value) <= (e.type().bits() > 16 ? 0x1p24 : 256)
                       : std::abs(value) < 0x1p62 && e.type().can_represent(static_cast<int64_t>(value));
        };
        return range && holds(range->least) && holds(range->most);
    }

    static Bits moved(const Bits &bits, int64_t down, int count, bool is_signed) {
        Bits result(bits.empty() ? 0 : count);
        for (int64_t i = std::max<int64_t>(-down, 0); i < std::ssize(result); i++)
            result[i] = i + down < std::ssize(bits) ? bits[i + down] : is_signed ? bits.back() : Bit{};
        return result;
    }

    /// Empty if they are unknown.
    Bits bits_of(const Expr &e) {
        const int count = e.type().bits();
        if (const auto found = held_.find(e); found != held_.end() && e.type().is_int_or_uint() && count >= 8) {
            Bits bits;
            for (int i = 0; i < count; i++) bits.push_back({found->second.word * 32 + found->second.offset + i});
            return bits;
        }
        const std::vector<Expr> parts = children(e);
        if (!e.type().is_int_or_uint() || parts.empty() || as_access(e) != nullptr) return {};
        if (e.as<Cast>() != nullptr || e.as<Reinterpret>() != nullptr)
            return moved(bits_of(parts[0]), 0, count, parts[0].type().is_int());
        const auto range =
            parts.size() == 2 && is_const(simplify(parts[1])) ? integer_range(simplify(parts[1])) : std::nullopt;
        if (!range || range->most < 0 || range->most > UINT32_MAX) return {};
        const auto constant = static_cast<int64_t>(range->most);
        const std::optional<int> power = is_const_power_of_two_integer(simplify(parts[1]));
        Bits bits = bits_of(parts[0]);
        if (Call::as_intrinsic(e, {Call::shift_right}) != nullptr)
            return moved(bits, constant, count, e.type().is_int());
        if (Call::as_intrinsic(e, {Call::shift_left}) != nullptr) return moved(bits, -constant, count, false);
        if (e.as<Div>() != nullptr && power) return moved(bits, *power, count, e.type().is_int());
        const bool flips = Call::as_intrinsic(e, {Call::bitwise_xor}) != nullptr,
                   is_remainder = e.as<Mod>() != nullptr && power;
        if (!flips && !is_remainder && Call::as_intrinsic(e, {Call::bitwise_and}) == nullptr) return {};
        for (size_t i = 0; i < bits.size(); i++) {
            const bool is_set = ((is_remainder ? constant - 1 : constant) >> i & 1) != 0;
            bits[i] = flips ? Bit{bits[i].source, bits[i].is_flipped != is_set} : is_set ? bits[i] : Bit{};
        }
        return bits;
    }

    static std::optional<BitField> field_of(const Bits &bits, bool is_signed) {
        constexpr int widest = 16;
        if (bits.empty() || bits[0].source < 0) return std::nullopt;
        BitField field{bits[0].source / 32, bits[0].source % 32, 0};
        for (; field.width < std::ssize(bits) && bits[field.width].source == bits[0].source + field.width;
             field.width++)
            field.flip |= (bits[field.width].is_flipped ? 1U : 0U) << field.width;
        const bool has_sign = is_signed && bits.back() != Bit{};
        const Bit above = has_sign ? bits[field.width - 1] : Bit{};
        if (field.width > widest ||
            std::any_of(bits.begin() + field.width, bits.end(), [&](Bit bit) { return bit != above; }))
            return std::nullopt;
        if (has_sign) {
            field.flip ^= 1U << (field.width - 1);
            field.bias = -(int64_t{1} << (field.width - 1));
        }
        return field;
    }

    const ExprMap<HeldBits> &held_;
};

class WordPrinter {
public:
    WordPrinter(const RunValues &run, PointwisePrinter &printer, Code &code)
        : run_(run), printer_(printer), code_(code), fields_(run.held) {
        for (const auto &[held, bits] : run.held)
            printer.define(held,
                           concat("from_word<", type_name(held.type()), ">(", shifted(bits.word, bits.offset), ")"));
    }

    void print(int pair_distance) {
        for (size_t term = 0; term < run_.lanes.size(); term++) {
            const std::vector<Expr> &lanes = run_.lanes[term];
            type_ = lanes[0].type();
            const int per_word = 4 / type_.bytes();
            for (int word = 0; word < run_.length / per_word; word++) {
                const int low = word / pair_distance * 2 * pair_distance + word % pair_distance;
                const std::string text = per_word == 2 ? pair(lanes[low], lanes[low + pair_distance])
                                                       : packed(lanes, word * per_word, per_word);
                code_.line("to[", term, "][", word, "] = ", text, ";");
            }
        }
    }

private:
    static std::string shifted(int word, int offset) {
        return offset == 0 ? concat("from[", word, "]") : concat("(from[", word, "] >> ", offset, ")");
    }

    /// A word with one place's bits at its start, and the other's 16 further on.
    static std::string aligned(HeldBits low, HeldBits high) {
        if (low.word == high.word && high.offset == low.offset + 16) return shifted(low.word, low.offset);
        const int selector = low.offset / 8 * 0x11 + 0x10 + (high.offset / 8 * 0x11 + 0x54) * 0x100;
        return concat("__byte_perm(", shifted(low.word, low.offset % 8), ", ", shifted(high.word, high.offset % 8),
                      ", ", selector & 0x7777, ")");
    }

    /// A conversion from an integer runs at a quarter of the rate, so a field goes into a float's own digits instead.
    std::string scalar(const Expr &e) {
        constexpr int fraction_bits = 23;
        const auto is_conversion = [&](const Expr &node) { return node.type() == Float(32) && fields_.field(node); };
        for (const Expr &conversion : find_outermost(e, is_conversion)) {
            const BitField field = fields_.field(conversion).value_or(BitField{});
            const int dropped = field.offset + field.width > fraction_bits ? std::min(field.offset, 16) : 0;
            const int place = field.offset - dropped, unit = 1 << std::max(fraction_bits - place, 0);
            if (place + field.width > fraction_bits || std::abs(field.bias) > 1 << fraction_bits) continue;
            const uint32_t exponent = (127 + fraction_bits - place) << fraction_bits;
            printer_.define(conversion, concat("(__uint_as_float(mask_and_flip(", shifted(field.word, dropped), ", ",
                                               field.mask() << place, ", ", exponent | field.flip << place, ")) - ",
                                               unit - field.bias, ".0f)"));
        }
        return printer_.value(e);
    }

    std::string packed(const std::vector<Expr> &lanes, int first, int count) {
        std::vector<std::string> parts;
        bool is_loaded_word = true;
        for (int i = 0; i < count; i++) {
            const auto found = run_.held.find(lanes[first + i]);
            is_loaded_word &= found != run_.held.end() && found->second.offset == i * 32 / count &&
                              found->second.word == run_.held.at(lanes[first]).word;
            if (!is_loaded_word) break;
        }
        if (is_loaded_word) return shifted(run_.held.at(lanes[first]).word, 0);
        for (int i = 0; i < count; i++)
            parts.push_back(concat("to_word(", scalar(lanes[first + i]), ") << ", i * 32 / count));
        return join(parts, " | ");
    }

    /// Both values, rounded to the 16-bit type.
    std::string pair(const Expr &low, const Expr &high) {
        const Expr key = bundled({low, high});
        if (const auto found = pairs_.find(key); found != pairs_.end()) return found->second;
        const std::string text = operation(relaxed(low), relaxed(high)), name = code_.fresh("pair");
        code_.line("const u32 ", name, " = ", text, ";");
        return pairs_[key] = name;
    }

    std::string call(const char *function, const std::string &a, const std::string &b) const {
        return concat(function, "<", type_name(type_), ">(", a, ", ", b, ")");
    }

    std::string operation(const Expr &low, const Expr &high) {
        if (run_.held.contains(low) && run_.held.contains(high) && low.type() == type_)
            return aligned(run_.held.at(low), run_.held.at(high));
        const bool are_alike = low.node_type() == high.node_type() && children(low).size() == children(high).size();
        if (are_alike && (low.as<Cast>() != nullptr || !graph_equal(low, high)))
            if (const std::optional<std::string> paired = by_pairs(low, high)) return *paired;
        const std::string first = scalar(cast<float>(low));
        return concat(type_name(type_), "::pair(", first, ", ", scalar(cast<float>(high)), ")");
    }

    std::optional<std::string> by_pairs(const Expr &low, const Expr &high) {
        const std::vector<Expr> lows = children(low), highs = children(high);
        const auto part = [&](size_t i) { return pair(lows[i], highs[i]); };
        const auto is_exact = [&](const Expr &e) { return is_exact_in(type_, e); };
        if (const std::optional<std::string> fields = fields_less(low, high, 0)) return fields;
        // Any other 16-bit type would round in between.
        if (low.type().is_float() && low.type().bits() == 16 && low.type() != type_) return std::nullopt;
        if (low.as<Cast>() != nullptr)
            return low.type().is_float() && (lows[0].type() == Float(32) || is_exact(lows[0])) ? std::optional(part(0))
                                                                                               : std::nullopt;
        if (low.as<Select>() != nullptr && graph_equal(lows[0], highs[0])) {
            const std::string condition = scalar(lows[0]), if_true = part(1), if_false = part(2);
            return concat(condition, " ? ", if_true, " : ", if_false);
        }
        if (const auto format = decoded_format(low);
            format && run_.held.contains(lows[0]) && run_.held.contains(highs[0]))
            return fp8_pair(*format, run_.held.at(lows[0]), run_.held.at(highs[0]));
        if (is_builtin(low, e2m1_builtin)) return e2m1_pair(lows[0], highs[0]);

        const bool is_arithmetic = low.as<Mul>() != nullptr || low.as<Add>() != nullptr || low.as<Sub>() != nullptr;
        if (!is_arithmetic || !std::ranges::all_of(lows, is_exact) || !std::ranges::all_of(highs, is_exact))
            return std::nullopt;
        if (!low.type().is_float() && (low.type().is_uint() || !is_exact(low))) return std::nullopt;
        if (low.as<Sub>() != nullptr && graph_equal(lows[1], highs[1]))
            if (const std::optional<std::string> fields = fields_less(lows[0], highs[0], lows[1])) return fields;
        const std::string a = part(0), b = part(1);
        if (low.as<Mul>() != nullptr) return call("multiply_pair", a, b);
        return call("add_pair", a, low.as<Sub>() != nullptr ? b + " ^ 0x80008000" : b);
    }

    /// A field in the last digits of a power of two is that much more than itself, which one addition takes off again.
    std::optional<std::string> fields_less(const Expr &low, const Expr &high, const Expr &subtracted) {
        const int fraction_bits = type_.is_bfloat() ? 7 : 10, unit = 1 << fraction_bits;
        const auto first = fields_.field(low), second = fields_.field(high);
        if (!first || !second || !first->is_like(*second) || first->width > fraction_bits ||
            std::max(first->offset % 8, second->offset % 8) + first->width > 16 || std::abs(first->bias) > unit)
            return std::nullopt;
        const Expr addend = simplify(Expr(static_cast<float>(first->bias - unit)) - cast<float>(subtracted));
        if (!integer_range(subtracted) || !is_exact_in(type_, addend)) return std::nullopt;
        const uint32_t power = type_.is_bfloat() ? 0x4300 : 0x6400;
        return call("add_pair",
                    concat("mask_and_flip(", aligned({first->word, first->offset}, {second->word, second->offset}),
                           ", ", first->mask() * 0x10001, ", ", (power | first->flip) * 0x10001, ")"),
                    counted_down(power, unit, subtracted, -first->bias, addend));
    }

    /// `addend` twice, which is -(`unit` + `count` + `more`). A loaded count goes into the digits, like a field.
    std::string counted_down(uint32_t power, int unit, const Expr &count, int64_t more, const Expr &addend) {
        const Expr given = relaxed(count);
        const Expr integer = given.type() == Float(32) && given.as<Cast>() != nullptr ? children(given)[0] : given;
        const auto range = integer.type().is_int_or_uint() ? integer_range(integer) : std::nullopt;
        const auto offset = static_cast<double>(more);
        if (!range || is_known_to_host(integer) || !range->is_within(-offset, unit - 1 - offset))
            return pair(addend, addend);
        return concat("u32(", scalar(integer), ") * 0x10001 + ",
                      static_cast<uint32_t>((0x8000 + power + more) * 0x10001), "u");
    }

    [[nodiscard]] std::string fp8_pair(const std::string &format, HeldBits low, HeldBits high) const {
        const std::string codes = low.word == high.word && high.offset == low.offset + 8
                                      ? shifted(low.word, low.offset)
                                      : concat("__byte_perm(from[", low.word, "], from[", high.word, "], ",
                                               low.offset / 8 + (high.offset / 8 + 4) * 0x10, ")");
        return concat("widen_pair<", type_name(type_), ", ", format, ">(", codes, ")");
    }

    /// The decoder reads only the last 4 bits of its argument.
    std::optional<std::string> e2m1_pair(const Expr &low, const Expr &high) {
        const auto first = fields_.field(low & 15), second = fields_.field(high & 15);
        if (!first || !second || !first->is_like(*second) || !first->is_like({0, 0, 4}) || first->offset % 4 != 0 ||
            first->offset % 8 != second->offset % 8)
            return std::nullopt;
        const int offset = first->offset % 8;
        return concat("decode_e2m1_pair<", type_name(type_), ", ", offset, ">(",
                      aligned({first->word, first->offset - offset}, {second->word, second->offset - offset}), ")");
    }

    const RunValues &run_;
    PointwisePrinter &printer_;
    Code &code_;
    FieldFinder fields_;
    Type type_;
    ExprMap<std::string> pairs_;
};

} // namespace

void print_decoded_words(const RunValues &run, int pair_distance, PointwisePrinter &printer, Code &code) {
    WordPrinter(run, printer, code).print(pair_distance);
}

} // namespace sylvite::backend
