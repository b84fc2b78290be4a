#include "backend/directives.h"

namespace sylvite {
namespace backend {

Directives &Directives::of(Pipeline pipeline) {
    require(pipeline.defined(), "sylvite::Schedule needs a defined pipeline; make it in schedule(), from get_pipeline()");
    for (const CustomLoweringPass &pass : pipeline.custom_lowering_passes())
        if (auto *directives = dynamic_cast<Directives *>(pass.pass)) return *directives;
    auto *directives = new Directives;
    pipeline.add_custom_lowering_pass(directives);
    return *directives;
}

Stmt Directives::mutate(const Stmt &statement) {
    require(taken, "this pipeline has a sylvite::Schedule, which Halide alone can't compile; build it with "
                   "sylvite_add_library()");
    return statement;
}

std::string family_name(Sm family) {
    switch (family) {
    case Sm::Ampere: return "Ampere";
    case Sm::Ada: return "Ada";
    case Sm::Hopper: return "Hopper";
    }
    refuse("Sm(", static_cast<int>(family), ") is not a GPU family");
}

std::string source_of(const TensorCoreDirective &d) {
    std::string text = concat("on(Sm::", family_name(d.family), ").tensor_cores(", identifier(d.func.name()), ")");
    if (d.tile) text += concat(".tile(", join(*d.tile), ")");
    if (d.stages) text += concat(".stages(", *d.stages, ")");
    if (d.warps) text += concat(".warps(", join(*d.warps), ")");
    if (d.cluster_m != 1 || d.cluster_n != 1) text += concat(".cluster(", d.cluster_m, ", ", d.cluster_n, ")");
    if (d.ping_pong) text += ".ping_pong()";
    if (d.swap_operands) text += ".swap_operands()";
    if (d.max_splits != 1) text += concat(".split_k(", d.max_splits, ")");
    if (d.fast_accumulation) text += ".fast_accumulation()";
    return text;
}

} // namespace backend

Schedule::Schedule(Halide::Pipeline pipeline) : directives_(&backend::Directives::of(std::move(pipeline))) {}

FamilySchedule Schedule::on(Sm family) {
    return {*directives_, family};
}

TensorCores FamilySchedule::tensor_cores(const Halide::Func &sum) {
    backend::require(sum.defined(), "tensor_cores(", sum.name(), "): the Func has no definition yet");
    backend::TensorCoreDirective &directive = directives_->tensor_cores.emplace_back();
    directive.family = family_;
    directive.func = sum.function();
    return TensorCores(directive);
}

TensorCores &TensorCores::tile(int m, int n, int k) {
    directive_->tile = {m, n, k};
    return *this;
}

TensorCores &TensorCores::stages(int count) {
    directive_->stages = count;
    return *this;
}

TensorCores &TensorCores::warps(int along_m, int along_n) {
    directive_->warps = {along_m, along_n};
    return *this;
}

TensorCores &TensorCores::cluster(int along_m, int along_n) {
    directive_->cluster_m = along_m;
    directive_->cluster_n = along_n;
    return *this;
}

TensorCores &TensorCores::ping_pong() {
    directive_->ping_pong = true;
    return *this;
}

TensorCores &TensorCores::swap_operands() {
    directive_->swap_operands = true;
    return *this;
}

TensorCores &TensorCores::split_k(int at_most) {
    directive_->max_splits = at_most;
    return *this;
}

TensorCores &TensorCores::fast_accumulation() {
    directive_->fast_accumulation = true;
    return *this;
}

TensorCores &TensorCores::when(const Halide::Expr &condition) {
    backend::require(condition.defined() && condition.type().is_bool(), "when() needs a boolean Expr");
    directive_->condition = is_const(directive_->condition) ? condition : directive_->condition && condition;
    return *this;
}

TensorCores &TensorCores::if_legal() {
    directive_->if_legal = true;
    return *this;
}

} // namespace sylvite
