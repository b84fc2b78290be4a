#include "backend/routes/contraction/terms.h"

#include "backend/algorithm/builtins.h"
#include "backend/routes/contraction/exactness.h"

#include <cfloat>
#include <cmath>

namespace sylvite::backend {
namespace {

constexpr int most_pieces = 3;

const char *format_of(Type half) {
    return half.is_bfloat() ? "bf16" : "f16";
}

/// The FP8 code or the 16-bit float that `e` only widens.
std::optional<TypedOperand> as_stored(const Expr &e) {
    if (const auto *conversion = e.as<Cast>(); conversion != nullptr && e.type().is_float()) {
        // Any float holds FP8 exactly, but one 16-bit float does not hold the other.
        std::optional<TypedOperand> operand = as_stored(conversion->value);
        if (operand &&
            (e.type().bits() > 16 || operand->terms[0].type().bits() == 8 || operand->terms[0].type() == e.type()))
            return operand;
    }
    if (const auto *choice = e.as<Select>()) {
        std::optional<TypedOperand> yes = as_stored(choice->true_value), no = as_stored(choice->false_value);
        const bool pads_true = is_const_zero(simplify(choice->true_value)) && no;
        if (std::optional<TypedOperand> &kept = pads_true ? no : yes;
            kept && (pads_true || is_const_zero(simplify(choice->false_value)))) {
            kept->terms[0] = Select::make(pads_true ? !choice->condition : choice->condition, kept->terms[0],
                                          make_zero(kept->terms[0].type()));
            return kept;
        }
        if (yes && no && yes->formats.size() + no->formats.size() == 2 && graph_equal(yes->terms[0], no->terms[0]) &&
            is_known_to_host(choice->condition))
            return TypedOperand{yes->terms, {no->formats[0], yes->formats[0]}, cast<int>(choice->condition)};
    }
    if (const std::optional<std::string> fp8 = decoded_format(e)) return TypedOperand{{e.as<Call>()->args[0]}, {*fp8}};
    if (e.type().is_float() && e.type().bits() == 16) return TypedOperand{{e}, {format_of(e.type())}};
    return std::nullopt;
}

/// `e` in a type that holds it exactly, with as few conversions as it can.
Expr narrowed(const Expr &e, Type type) {
    if (e.type() == type) return e;
    if (const auto *choice = e.as<Select>())
        return Select::make(choice->condition, narrowed(choice->true_value, type), narrowed(choice->false_value, type));
    const auto *conversion = e.as<Cast>();
    if (conversion != nullptr && conversion->value.type().is_float() == e.type().is_float() &&
        conversion->value.type().bits() < e.type().bits() && (conversion->value.type() == type || !type.is_float()))
        return narrowed(conversion->value, type);
    return cast(type, e);
}

/// 8-bit values whose sum is `e`.
TypedOperand integer_pieces(const Expr &e) {
    const IntegerRange range = integer_range(e).value_or(IntegerRange{INT32_MIN, INT32_MAX});
    const Type type = range.least >= 0 && range.most > INT8_MAX ? UInt(8) : Int(8);
    const int least = type.is_int() ? INT8_MIN : 0, most = type.is_int() ? INT8_MAX : UINT8_MAX;
    require(range.is_within(most_pieces * least, most_pieces * most), "the operand ", quoted(e),
            " may need more than 9 bits; an integer operand is an 8-bit value, or the difference of two");
    TypedOperand pieces{{}, {type.is_int() ? "i8" : "u8"}};
    Expr rest = e;
    for (int count = 1; !range.is_within(count * least, count * most); count++) {
        const Expr piece = clamp(rest, least, most);
        pieces.terms.push_back(cast(type, piece));
        rest -= piece;
    }
    pieces.terms.push_back(narrowed(rest, type));
    return pieces;
}

std::array<TypedOperand, 2> integer_terms(const Expr &a, const Expr &b) {
    const std::array pieces = {integer_pieces(a), integer_pieces(b)};
    std::array<TypedOperand, 2> sides = {{{{}, pieces[0].formats}, {{}, pieces[1].formats}}};
    for (const Expr &of_a : pieces[0].terms) {
        for (const Expr &of_b : pieces[1].terms) {
            sides[0].terms.push_back(of_a);
            sides[1].terms.push_back(of_b);
        }
    }
    return sides;
}

/// BF16 values, the largest first, whose sum is a float if that is finite, and are zeros if not.
struct FloatPieces {
    std::vector<Expr> pieces;
    Expr leading; // The first piece, or the value that is not finite.

    explicit FloatPieces(const Expr &e) {
        constexpr float largest_bf16 = 0x1.fep127F;
        const Expr is_finite = abs(e) <= FLT_MAX;
        Expr rest = select(is_finite, e, 0.0F);
        for (int bits = significant_bits(e); bits > 0; bits -= 8) {
            pieces.push_back(cast<bfloat16_t>(pieces.empty() ? max(min(rest, largest_bf16), -largest_bf16) : rest));
            rest -= cast<float>(pieces.back());
        }
        leading = cast<bfloat16_t>(select(is_finite, max(min(e, largest_bf16), -largest_bf16), e));
    }
};

/// Only the leading term is ever infinite, so that no infinity meets a piece that is 0. The products that are left out
/// are below 2^-24 of the whole.
std::array<TypedOperand, 2> float_terms(const Expr &a, const Expr &b) {
    const FloatPieces of_a(a), of_b(b);
    std::array<TypedOperand, 2> sides = {{{{of_a.leading}, {"bf16"}}, {{of_b.leading}, {"bf16"}}}};
    for (size_t i = 0; i < of_a.pieces.size(); i++) {
        for (size_t j = i == 0 ? 1 : 0; j < of_b.pieces.size() && i + j < most_pieces; j++) {
            sides[0].terms.push_back(of_a.pieces[i]);
            sides[1].terms.push_back(of_b.pieces[j]);
        }
    }
    return sides;
}

} // namespace

std::array<TypedOperand, 2> choose_terms(const Expr &a, const Expr &b, Precision precision) {
    if (!a.type().is_float()) return integer_terms(a, b);
    for (const Type half : {BFloat(16), Float(16)}) {
        const auto in_half = [&](const Expr &e) -> std::optional<TypedOperand> {
            std::optional<TypedOperand> stored = as_stored(e);
            if (stored && (stored->terms[0].type() == half || stored->terms[0].type().bits() == 8)) return stored;
            // BF16 has the range of a float.
            const bool is_exact = is_exact_in(half, e) || (half.is_bfloat() && significant_bits(e) <= 8);
            return is_exact ? std::optional(TypedOperand{{narrowed(e, half)}, {format_of(half)}}) : std::nullopt;
        };
        if (const auto of_a = in_half(a), of_b = in_half(b); of_a && of_b) return {*of_a, *of_b};
    }
    if (precision == Precision::tf32) return {{{{a}, {"tf32"}}, {{b}, {"tf32"}}}};
    return float_terms(a, b);
}

} // namespace sylvite::backend
