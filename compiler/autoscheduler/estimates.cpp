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

Box output_box(const Function &f) {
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
        if (algorithm.is_output(f)) boxes_[f.name()] = output_box(f);
    for (const Function &f : std::views::reverse(algorithm.funcs()))
        if (boxes_.contains(f.name())) pass_to_producers(f);
}

void Estimates::pass_to_producers(const Function &f) {
    Box &own = boxes_.at(f.name());
    for (Interval &bounds : own.bounds) {
        // Only constants are kept, so that the Exprs can't grow along a chain of Funcs.
        bounds = {simplify(bounds.min), simplify(bounds.max)};
        if (!is_const(bounds.min) || !is_const(bounds.max)) bounds = Interval::everything();
    }
    for (const Definition &stage : stages_of(f)) {
        Scope<Interval> scope;
        for (int d = 0; d < f.dimensions(); d++) scope.push(f.args()[d], own[d]);
        for (const ReductionVariable &var : stage.schedule().rvars())
            scope.push(var.var, {estimated(var.min), estimated(var.min + var.extent - 1)});
        for (const auto *exprs : {&stage.values(), &stage.args()})
            for (const Expr &e : *exprs)
                for (const auto &[name, box] : boxes_required(Estimator().mutate(e), scope))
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
