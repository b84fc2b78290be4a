#include "backend/routes/chain/operands.h"

#include "backend/algorithm/buffers.h"

namespace sylvite::backend {
namespace {

using Axes = std::vector<std::pair<std::string, Expr>>; // With their extents.

std::optional<OperandTensor> tensor_along(const Expr &access, const Axes &axes) {
    Names names;
    for (const auto &[name, extent] : axes) names.insert(name);
    const std::optional<LinearAccess> linear = as_linear_access(access, names);
    OperandTensor tensor;
    if (!linear || !is_launch_constant(linear->address) || axes.size() > std::size(tensor.request.extents))
        return std::nullopt;
    tensor.request.rank = static_cast<int>(axes.size());
    tensor.request.address = linear->address;
    for (size_t d = 0; d < axes.size(); d++) {
        tensor.request.extents[d] = axes[d].second;
        tensor.request.strides[d] = linear->strides.at(axes[d].first);
        if (!is_launch_constant(tensor.request.strides[d])) return std::nullopt;
    }
    return tensor;
}

} // namespace

std::optional<Line> as_line(const Expr &read, const std::string &axis) {
    const auto *access = read.as<Call>();
    const auto is_along = [&](const Expr &e) { return uses(e, {axis}); };
    const auto along = std::ranges::find_if(access->args, is_along);
    if (std::ranges::count_if(access->args, is_along) != 1 || read.type().bits() > 32 || read.type().is_bool() ||
        is_along(simplify(*along - variable(axis))))
        return std::nullopt;
    const auto dimension = static_cast<int>(along - access->args.begin());
    return Line{read, substitute(axis, 0, read), cast<int64_t>(buffer_field(buffer_name(access), "stride", dimension))};
}

std::optional<Line> source_of_operand(const Expr &operand) {
    for (const Expr &read : find_outermost(operand, as_access))
        if (std::optional<Line> line = as_line(read, chain_axis::depth)) return line;
    return std::nullopt;
}

int stored_bytes(const Expr &operand) {
    const std::optional<Line> source = source_of_operand(operand);
    return (source ? source->access : operand).type().bytes();
}

EarlyIndices early_indices(const Chain &chain) {
    EarlyIndices early;
    const auto collect = [&](std::vector<Expr> &found, const auto &is_wanted) {
        const auto ends_search = [&](const Expr &e) { return is_wanted(e) || e.as<Select>() != nullptr; };
        for (const Expr &operand : {chain.key, chain.value}) {
            const std::optional<Line> source = source_of_operand(operand);
            for (const Expr &coordinate : source ? children(source->first) : std::vector<Expr>())
                for (const Expr &e : find_outermost(coordinate, ends_search))
                    if (is_wanted(e) &&
                        std::ranges::none_of(found, [&](const Expr &other) { return graph_equal(e, other); }))
                        found.push_back(e);
        }
    };
    collect(early.of_row, [&](const Expr &e) {
        return e.type() == Int(32) && uses(e, chain.row_names()) && !uses(e, {chain_axis::key});
    });
    collect(early.of_key,
            [](const Expr &e) { return e.type() == Int(32) && as_access(e) != nullptr && uses(e, {chain_axis::key}); });
    return early;
}

std::optional<OperandTensor> query_tensor(const Chain &chain) {
    Axes axes = {{chain_axis::depth, chain.size}};
    for (size_t d = 0; d < chain.rows.size(); d++) axes.emplace_back(chain_axis::row(d), chain.rows[d].extent);
    return tensor_along(chain.query, axes);
}

std::optional<OperandTensor> key_tensor(const Chain &chain, const Expr &operand, const Expr &size) {
    const Call *access = as_access(operand);
    if (access == nullptr) return std::nullopt;
    Axes axes = {{chain_axis::depth, size}, {chain_axis::key, chain.keys}};
    std::vector<Expr> coordinates = access->args, outer;
    for (int d = 0; d < std::ssize(coordinates); d++) {
        if (!uses(coordinates[d], chain.row_names()) || uses(coordinates[d], {chain_axis::depth, chain_axis::key}))
            continue;
        const Expr first = buffer_field(buffer_name(access), "min", d);
        axes.emplace_back(concat("chain.outer_", d), buffer_field(buffer_name(access), "extent", d));
        outer.push_back(coordinates[d] - first);
        coordinates[d] = variable(axes.back().first) + first;
    }
    std::optional<OperandTensor> tensor =
        tensor_along(Call::make(access->type, access->name, coordinates, access->call_type, access->func,
                                access->value_index, access->image, access->param),
                     axes);
    if (tensor) tensor->outer_coordinates = outer;
    return tensor;
}

} // namespace sylvite::backend
