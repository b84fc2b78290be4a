#include "backend/routes/contraction/axes.h"

namespace sylvite::backend {
namespace {

/// What the device's `quotient` takes.
Expr as_divisor(const Expr &extent) {
    const Expr divisor = cast<uint64_t>(max(extent, 1));
    const Expr shift = cast<uint64_t>(32 - count_leading_zeros(max(extent, 1) - 1));
    return ((make_one(UInt(64)) << (shift + 31)) + divisor - 1) / divisor | shift << 32;
}

} // namespace

std::string axis::batch(size_t dimension) {
    return concat("contraction.batch_", dimension);
}

std::string axis::index(size_t dimension) {
    return concat("contraction.index_", dimension);
}

std::string axis::sum(size_t index) {
    return concat("contraction.sum_", index);
}

std::string AxisList::part(size_t index) const {
    return is_nested() ? concat(name, "_", index) : name;
}

Names AxisList::names() const {
    Names all;
    for (size_t i = 0; i < extents.size(); i++) all.insert(part(i));
    return all;
}

Expr AxisList::size() const {
    if (!is_nested()) return extents.at(0);
    // Any more than 32 bits are refused at the launch, so the product need not go further.
    Expr product = make_one(Int(64));
    for (const Expr &extent : extents)
        product = min(product * cast<int64_t>(max(extent, 0)), Expr(int64_t{INT32_MAX} + 1));
    return product;
}

Bindings AxisList::constant_parts() const {
    Bindings parts;
    Expr rest = variable(name);
    for (size_t i = 0; i + 1 < extents.size(); i++) {
        const Expr extent = simplify(extents[i]);
        if (!is_positive_const(extent)) return {};
        parts[part(i)] = rest % extent;
        rest = simplify(rest / extent);
    }
    parts[part(extents.size() - 1)] = rest;
    return parts;
}

void AxisList::define(PointwisePrinter &printer, Arguments &arguments, const std::string &flat, bool varies) const {
    std::string rest = flat;
    for (size_t i = 0; i < extents.size(); i++) {
        std::string own = rest;
        if (i + 1 < extents.size()) {
            const std::string stem = part(i).substr(name.find('.') + 1);
            const Expr extent = simplify(extents[i]);
            const bool is_constant = is_positive_const(extent);
            rest = is_constant ? concat("int(u32(", rest, ") / ", extent, ")")
                               : concat("quotient(", rest, ", ",
                                        arguments.scalar(concat(stem, "_divisor"), as_divisor(extent)), ")");
            own = concat("(", own, " - ", rest, " * ",
                         is_constant ? concat(extent) : arguments.scalar(concat(stem, "_extent"), extent), ")");
        }
        if (varies) {
            printer.define_varying(variable(part(i)), own);
        } else {
            printer.define(variable(part(i)), own);
        }
    }
}

FlatStride flatten_strides(const LinearAccess &access, const AxisList &axes) {
    const auto stride_of = [&](size_t i) { return access.strides.at(axes.part(i)); };
    // An axis of one element may have any stride.
    FlatStride flat{stride_of(axes.extents.size() - 1), const_true()};
    for (size_t i = axes.extents.size() - 1; i-- > 0;)
        flat.stride = select(axes.extents[i] == 1, flat.stride, stride_of(i));
    Expr expected = flat.stride;
    for (size_t i = 1; i < axes.extents.size(); i++) {
        expected *= cast<int64_t>(axes.extents[i - 1]);
        flat.holds = flat.holds && (axes.extents[i] == 1 || stride_of(i) == expected);
    }
    return flat;
}

bool flattens_if_dense(const Expr &access, const AxisList &axes) {
    if (!axes.is_nested() || !uses(access, axes.names())) return true;
    const std::vector<Expr> &coordinates = access.as<Call>()->args;
    auto coordinate = std::ranges::find_if(coordinates, [&](const Expr &e) { return uses(e, axes.names()); });
    for (size_t i = 0; i < axes.extents.size(); i++, ++coordinate)
        if (coordinate == coordinates.end() ||
            contains(simplify(*coordinate - variable(axes.part(i))), [](const Expr &e) {
                return e.as<Variable>() != nullptr && e.as<Variable>()->name.starts_with("contraction.");
            }))
            return false;
    return true;
}

} // namespace sylvite::backend
