#include "compiler/autoscheduler/estimates.h"

#include "backend/algorithm/buffers.h"

#include <ranges>

namespace sylvite::backend {
namespace {

/// Halide's own substitute_var_estimates() stops the build where there is no estimate.
struct Estimator : IRMutator {
    using IRMutator::visit;
    Expr visit(const Variable *var) override {
        if (!var->param.defined()) return var;
        Expr estimate;
        if (!var->param.is_buffer()) {
            estimate = var->param.estimate();
        } else if (const auto field = parse_buffer_field(var->name); field && field->field != "stride") {
            estimate = field->field == "min" ? var->param.min_constraint_estimate(field->dimension)
                                             : var->param.extent_constraint_estimate(field->dimension);
        }
        return estimate.defined() ? cast(var->type, estimate) : var;
    }
};

Expr estimated(const Expr &e) {
    return simplify(Estimator().mutate(e));
}

/// Only constants are kept, so that the Exprs can't grow along a chain of Funcs.
Interval if_constant(const Interval &bounds) {
    if (!bounds.is_bounded()) return Interval::everything();
    const Interval simplified(simplify(bounds.min), simplify(bounds.max));
    return is_const(simplified.min) && is_const(simplified.max) ? simplified : Interval::everything();
}

/// What the generator itself says of a Func's region.
Box stated_box(const Function &f) {
    Box box(f.dimensions());
    for (const auto *given : {&f.schedule().estimates(), &f.schedule().bounds()}) {
        for (const Bound &bound : *given) {
            if (!bound.extent.defined()) continue;
            const Expr min = bound.min.defined() ? bound.min : 0;
            box[static_cast<int>(std::ranges::find(f.args(), bound.var) - f.args().begin())] = {
                estimated(min), estimated(min + bound.extent - 1)};
        }
    }
    return box;
}

} // namespace

Estimates::Estimates(const Algorithm &algorithm) {
    for (const Function &f : algorithm.funcs())
        if (algorithm.is_output(f)) boxes_[f.name()] = stated_box(f);
    for (const Function &f : algorithm.funcs()) bound_values(f);
    for (const Function &f : std::views::reverse(algorithm.funcs()))
        if (boxes_.contains(f.name())) pass_to_producers(f);
}

/// One Func's value may be a coordinate of another, as a brightness is of a bilateral grid.
void Estimates::bound_values(const Function &f) {
    if (!f.is_pure()) return;
    Scope<Interval> anywhere;
    for (const std::string &arg : f.args()) anywhere.push(arg, Interval::everything());
    for (int i = 0; i < f.outputs(); i++) {
        const Interval bounds =
            if_constant(bounds_of_expr_in_scope(Estimator().mutate(f.values()[i]), anywhere, values_));
        if (bounds.is_bounded()) values_[{f.name(), i}] = bounds;
    }
}

void Estimates::pass_to_producers(const Function &f) {
    Box &own = boxes_.at(f.name());
    const Box stated = stated_box(f);
    for (int d = 0; d < f.dimensions(); d++) {
        own[d] = if_constant(own[d]);
        if (!own[d].is_bounded()) own[d] = if_constant(stated[d]);
    }
    for (const Definition &stage : stages_of(f)) {
        Scope<Interval> scope;
        for (int d = 0; d < f.dimensions(); d++) scope.push(f.args()[d], own[d]);
        for (const ReductionVariable &var : stage.schedule().rvars())
            scope.push(var.var, {estimated(var.min), estimated(var.min + var.extent - 1)});
        for (const auto *exprs : {&stage.values(), &stage.args()})
            for (const Expr &e : *exprs)
                for (const auto &[name, box] : boxes_required(Estimator().mutate(e), scope, values_))
                    if (name != f.name()) merge_boxes(boxes_[name], box);
    }
}

std::optional<Region> Estimates::region_of(const Function &f) const {
    const auto found = boxes_.find(f.name());
    if (found == boxes_.end()) return f.dimensions() == 0 ? std::optional(Region()) : std::nullopt;
    Region region;
    for (const Interval &bounds : found->second.bounds) {
        if (!bounds.is_bounded()) return std::nullopt;
        region.emplace_back(bounds.min, simplify(bounds.max - bounds.min + 1));
    }
    return region;
}

std::optional<int64_t> Estimates::value_of(const Expr &e) const {
    std::map<std::string, Expr> extents;
    for (const auto &[name, box] : boxes_)
        for (int d = 0; d < std::ssize(box.bounds); d++)
            if (box[d].is_bounded()) extents[concat(name, ".extent.", d)] = box[d].max - box[d].min + 1;
    return as_const_int(simplify(substitute(extents, estimated(e))));
}

} // namespace sylvite::backend
