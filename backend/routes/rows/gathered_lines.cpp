#include "backend/routes/rows/gathered_lines.h"

#include "backend/algorithm/buffers.h"
#include "backend/routes/rows/layout.h"

namespace sylvite::backend {
namespace {

/// No generator writes this intrinsic, and what it promises is true.
const Call *as_masked_index(const Expr &e) {
    return Call::as_intrinsic(e, {Call::promise_clamped});
}

/// How much `index` grows from one column to the next, if that is constant.
std::optional<int64_t> step_of(const Expr &index) {
    if (!uses(index, {axis::column})) return 0;
    if (contains(index, [](const Expr &e) { return as_access(e) != nullptr && uses(e, {axis::column}); }))
        return std::nullopt;
    return as_const_int(simplify(substitute(axis::column, variable(axis::column) + 1, index) - index));
}

} // namespace

Expr masked_index(const Expr &index, const Expr &first, const Expr &last) {
    return promise_clamped(Max::make(Min::make(index, last), first), first, last);
}

std::optional<GatheredLine> as_gathered_line(const RowChain &chain, const Expr &e) {
    if (!is_load_along(chain, e, axis::column)) return std::nullopt;
    const Call *access = as_access(e);

    GatheredLine line{{}, make_zero(Int(64)), 0, INT32_MAX};
    const auto at_first_column = [](const Expr &index) { return substitute(axis::column, 0, index); };
    std::vector<Expr> origin;
    for (Expr index : access->args) {
        for (const Expr &masked : find_outermost(index, [](const Expr &node) {
                 return as_masked_index(node) != nullptr || as_access(node) != nullptr;
             })) {
            const Call *window = as_masked_index(masked);
            if (window == nullptr) continue;
            const Expr free = children(children(window->args[0])[0])[0], &first = window->args[1],
                       &last = window->args[2];
            if (!uses(free, {axis::column})) {
                line.end = select(free >= first && free <= last, line.end, 0);
            } else if (step_of(free) == 1) {
                line.begin = max(line.begin, first - at_first_column(free));
                line.end = min(line.end, last - at_first_column(free) + 1);
                index = substitute(masked, free, index);
            }
        }
        const std::optional<int64_t> step = step_of(index);
        if (!step) return std::nullopt;
        line.stride +=
            cast<int64_t>(buffer_field(buffer_name(access), "stride", static_cast<int>(origin.size()))) * Expr(*step);
        origin.push_back(at_first_column(index));
    }
    line.origin = Call::make(access->type, access->name, origin, access->call_type, access->func, access->value_index,
                             access->image, access->param);
    for (Expr *part : {&line.stride, &line.begin, &line.end}) *part = simplify(*part);
    return line;
}

} // namespace sylvite::backend
