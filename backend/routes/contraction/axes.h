// The axes of a contraction. Each of m, n, k and the batch dimensions is a list of the algorithm's own, flattened.
#pragma once
#include "backend/algorithm/buffers.h"
#include "backend/printing/pointwise.h"

namespace sylvite::backend {

/// The variables of a matched contraction. Each counts from 0.
namespace axis {
inline const std::string m = "contraction.m", n = "contraction.n", k = "contraction.k";
inline const std::string k_block = "contraction.k_block";
/// A boolean: `Contraction::is_whole`.
inline const std::string is_whole = "contraction.is_whole";
std::string batch(size_t dimension);
/// An operand's own coordinate, in the place of that batch dimension.
std::string index(size_t dimension);
std::string sum(size_t index);
} // namespace axis

struct AxisList {
    std::string name;
    std::vector<Expr> extents; // Innermost first.

    /// The variable of one of them. A lone one has the list's name.
    [[nodiscard]] std::string part(size_t index) const;
    [[nodiscard]] Names names() const;
    [[nodiscard]] bool is_nested() const { return extents.size() > 1; }
    [[nodiscard]] Expr size() const;

    /// Each part as a function of the flattened variable, if all the extents that it takes are constants.
    [[nodiscard]] Bindings constant_parts() const;
    /// Tells `printer` how to work out each part from `flat`, the text of the flattened coordinate.
    void define(PointwisePrinter &printer, Arguments &arguments, const std::string &flat, bool varies) const;
};

/// One stride for a whole list of axes, and the condition under which that addresses them all.
struct FlatStride {
    Expr stride, holds;
};
FlatStride flatten_strides(const LinearAccess &access, const AxisList &axes);

/// Whether the axes are neighbouring dimensions of `access`, in order, so that they flatten if it is dense.
bool flattens_if_dense(const Expr &access, const AxisList &axes);

} // namespace sylvite::backend
