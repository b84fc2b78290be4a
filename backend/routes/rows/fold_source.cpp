#include "backend/routes/rows/fold_source.h"

#include "backend/printing/scalar.h"

namespace sylvite::backend {

bool is_tuple(const RowReduction &reduction) {
    return !std::holds_alternative<Fold>(reduction.fold);
}

std::string fold_name(const RowReduction &reduction) {
    const std::string type = type_name(reduction.total.type());
    if (const auto *fold = std::get_if<Fold>(&reduction.fold))
        return concat(std::array{"Sum", "Maximum", "Minimum"}.at(static_cast<size_t>(*fold)), "<", type, ">");
    if (const auto *selection = std::get_if<Selection>(&reduction.fold))
        return concat(
            "Selection<", type, ", ", std::boolalpha, selection->greatest, ", ", selection->takes_last_tie,
            ", Nans::", std::array{"lose", "first_wins", "last_wins"}.at(static_cast<size_t>(selection->nans)), ">");
    return std::holds_alternative<Moments>(reduction.fold) ? "Moments" : "Exponentials";
}

std::optional<Expr> packed_key(const RowReduction &reduction) {
    const Expr term = relaxed(reduction.term);
    const auto *widening = term.as<Cast>();
    if (!std::holds_alternative<Selection>(reduction.fold) || !is_const_one(reduction.mask) || widening == nullptr)
        return std::nullopt;
    const Type stored = widening->value.type();
    const bool is_half = term.type() == Float(32) && stored.is_float() && stored.bits() == 16;
    const bool is_byte = term.type() == Int(32) && stored.bits() == 8;
    return is_half || is_byte ? std::optional(widening->value) : std::nullopt;
}

std::string running_name(const RowReduction &reduction, bool lies_across_rows) {
    if (lies_across_rows) return fold_name(reduction) + "::Across<size>";
    if (const std::optional<Expr> key = packed_key(reduction))
        return concat("PackedKeys<", fold_name(reduction), ", ", type_name(key->type()), ", size>");
    return fold_name(reduction) + "::Along<size>";
}

Names fold_headers(const RowChain &chain) {
    Names headers;
    for (const RowReduction &reduction : chain.reductions) {
        if (std::holds_alternative<Selection>(reduction.fold))
            headers.insert(packed_key(reduction) ? "packed_keys" : "selection");
        if (std::holds_alternative<Moments>(reduction.fold)) headers.insert("moments");
        if (std::holds_alternative<Exponentials>(reduction.fold)) headers.insert("exponentials");
    }
    return headers;
}

} // namespace sylvite::backend
