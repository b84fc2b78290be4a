#include "backend/routes/directives.h"

namespace sylvite {
namespace backend {

Directives &Directives::of(Pipeline pipeline) {
    require(pipeline.defined(),
            "sylvite::Schedule needs a defined pipeline; make it in schedule(), from get_pipeline()");
    for (const CustomLoweringPass &pass : pipeline.custom_lowering_passes())
        if (auto *directives = dynamic_cast<Directives *>(pass.pass)) return *directives;
    auto *directives = new Directives;
    pipeline.add_custom_lowering_pass(directives);
    return *directives;
}

Stmt Directives::mutate(const Stmt &statement) {
    require(
        taken,
        "this pipeline has a sylvite::Schedule, which Halide alone can't compile, ahead of time or by JIT; put it in a "
        "generator and build that with sylvite_add_library(), or leave the schedule to AUTOSCHEDULER "
        "Sylvite::TensorCores. "
        "To try the algorithm by realize(), leave the sylvite::Schedule out");
    return statement;
}

const planning::Family &descriptor_of(Sm family) {
    const auto index = static_cast<size_t>(family);
    require(index < planning::families().size(), "Sm(", static_cast<int>(family), ") is not a GPU family");
    return planning::families()[index];
}

Sm family_of(abi::Architecture architecture) {
    return static_cast<Sm>(&planning::family_of(architecture.sm) - planning::families().data());
}

std::string identifier_of(const Function &f) {
    return identifier(f.name());
}

std::string source_of(const TensorCoreDirective &d, const FuncNamer &name) {
    std::string text = concat("on(Sm::", descriptor_of(d.family).name, ").tensor_cores(", name(d.func), ")");
    if (d.tile) text += concat(".tile(", join(*d.tile), ")");
    if (d.narrowest)
        text += concat(".narrow_to(", *d.narrowest, d.width_step != 16 ? concat(", ", d.width_step) : "", ")");
    if (d.stages) text += concat(".stages(", *d.stages, ")");
    if (d.warps) text += concat(".warps(", join(*d.warps), ")");
    if (d.cluster_m != 1 || d.cluster_n != 1)
        text += concat(d.cluster_shrinks ? ".cluster_up_to(" : ".cluster(", d.cluster_m, ", ", d.cluster_n, ")");
    if (d.ping_pong) text += ".ping_pong()";
    if (d.swap_operands) text += ".swap_operands()";
    if (d.max_splits != 1) text += concat(".split_k(", d.max_splits, ")");
    if (d.fast_accumulation) text += ".fast_accumulation()";
    if (d.full_rate_fp8) text += ".full_rate_fp8()";
    if (d.device_maps) text += ".device_maps()";
    if (d.direct) text += ".direct()";
    if (d.streamed) text += concat(".streamed(", d.warps_k != 1 ? concat(d.warps_k) : "", ")");
    if (d.repack) text += ".repack()";
    if (d.tf32) text += ".tf32()";
    return text;
}

std::string names_of(const std::vector<Function> &funcs, const FuncNamer &name) {
    std::vector<std::string> names;
    names.reserve(funcs.size());
    for (const Function &f : funcs) names.push_back(name(f));
    return "{" + join(names) + "}";
}

std::string source_of(const RowDirective &d, const FuncNamer &name) {
    const std::array spreads = {"per_warp", "per_block",   "staged",    "per_cluster",
                                "split",    "across_rows", "in_strips", "transposed"};
    return concat("on(Sm::", descriptor_of(d.family).name, ").row_kernel(", names_of(d.outputs, name), ").vectors(",
                  d.vectors, ").", spreads.at(static_cast<size_t>(d.spread)), "(",
                  d.spread > RowSpread::staged ? concat(d.most_blocks) : "", ")",
                  std::array{"", ".peeled()", ".aligned()"}.at(static_cast<size_t>(d.alignment)));
}

std::string source_of(const ChainDirective &d, const FuncNamer &name) {
    return concat("on(Sm::", descriptor_of(d.family).name, ").chain(", names_of(d.outputs, name), ").tile(", d.rows,
                  d.keys != 0 ? concat(", ", d.keys) : "", ").sizes(", d.size, ", ", d.value_size, ")",
                  d.any_size ? ".any_size()" : "", d.gathers ? ".gather()" : "", d.is_paired ? ".paired()" : "",
                  d.is_streamed ? ".streamed()" : "");
}

namespace {

std::vector<Function> defined_functions(const char *directive, const std::vector<Func> &funcs) {
    require(!funcs.empty(), directive, "() needs at least one Func");
    std::vector<Function> functions;
    for (const Func &f : funcs) {
        require(f.defined(), directive, "(", f.name(), "): the Func has no definition yet");
        functions.push_back(f.function());
    }
    return functions;
}

} // namespace

void Directive::add_condition(const Expr &more) {
    require(more.defined() && more.type().is_bool(), "when() needs a boolean Expr");
    condition = is_const_one(condition) ? more : condition && more;
}

} // namespace backend

Schedule::Schedule(Halide::Pipeline pipeline) : directives_(&backend::Directives::of(std::move(pipeline))) {
    directives_->has_schedule = true;
}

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

RowKernel FamilySchedule::row_kernel(const std::vector<Halide::Func> &outputs) {
    backend::RowDirective directive;
    directive.family = family_;
    directive.outputs = backend::defined_functions("row_kernel", outputs);
    return RowKernel(directives_->row_kernels.emplace_back(directive));
}

ChainKernel FamilySchedule::chain(const std::vector<Halide::Func> &outputs) {
    backend::ChainDirective directive;
    directive.family = family_;
    directive.outputs = backend::defined_functions("chain", outputs);
    return ChainKernel(directives_->chains.emplace_back(directive));
}

TensorCores &TensorCores::tile(int m, int n, int k) {
    directive_->tile = {m, n, k};
    return *this;
}

TensorCores &TensorCores::narrow_to(int n, int step) {
    directive_->width_step = step;
    directive_->narrowest = n;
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
    directive_->cluster_shrinks = false;
    return *this;
}

TensorCores &TensorCores::cluster_up_to(int along_m, int along_n) {
    cluster(along_m, along_n);
    directive_->cluster_shrinks = true;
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

TensorCores &TensorCores::full_rate_fp8() {
    directive_->full_rate_fp8 = true;
    return *this;
}

TensorCores &TensorCores::direct() {
    directive_->direct = true;
    return *this;
}

TensorCores &TensorCores::streamed(int warps_along_k) {
    directive_->warps_k = warps_along_k;
    directive_->streamed = true;
    return *this;
}

TensorCores &TensorCores::repack() {
    directive_->repack = true;
    return *this;
}

TensorCores &TensorCores::tf32() {
    directive_->tf32 = true;
    return *this;
}

TensorCores &TensorCores::device_maps() {
    directive_->device_maps = true;
    return *this;
}

TensorCores &TensorCores::when(const Halide::Expr &condition) {
    directive_->add_condition(condition);
    return *this;
}

TensorCores &TensorCores::if_legal() {
    directive_->if_legal = true;
    return *this;
}

RowKernel &RowKernel::vectors(int count) {
    directive_->vectors = count;
    return *this;
}

RowKernel &RowKernel::per_warp() {
    directive_->spread = backend::RowSpread::warp;
    return *this;
}

RowKernel &RowKernel::per_block() {
    directive_->spread = backend::RowSpread::block;
    return *this;
}

RowKernel &RowKernel::staged() {
    directive_->spread = backend::RowSpread::staged;
    return *this;
}

RowKernel &RowKernel::per_cluster(int at_most) {
    directive_->spread = backend::RowSpread::cluster;
    directive_->most_blocks = at_most;
    return *this;
}

RowKernel &RowKernel::split(int at_most) {
    directive_->spread = backend::RowSpread::split;
    directive_->most_blocks = at_most;
    return *this;
}

RowKernel &RowKernel::across_rows(int at_most) {
    directive_->spread = backend::RowSpread::across;
    directive_->most_blocks = at_most;
    return *this;
}

RowKernel &RowKernel::in_strips(int at_most) {
    directive_->spread = backend::RowSpread::strips;
    directive_->most_blocks = at_most;
    return *this;
}

RowKernel &RowKernel::transposed(int at_most) {
    directive_->spread = backend::RowSpread::transposed;
    directive_->most_blocks = at_most;
    return *this;
}

RowKernel &RowKernel::aligned() {
    directive_->alignment = abi::Alignment::aligned;
    return *this;
}

RowKernel &RowKernel::peeled() {
    directive_->alignment = abi::Alignment::peeled;
    return *this;
}

RowKernel &RowKernel::when(const Halide::Expr &condition) {
    directive_->add_condition(condition);
    return *this;
}

RowKernel &RowKernel::if_legal() {
    directive_->if_legal = true;
    return *this;
}

ChainKernel &ChainKernel::tile(int rows, int keys) {
    directive_->rows = rows;
    directive_->keys = keys;
    return *this;
}

ChainKernel &ChainKernel::sizes(int key_size, int value_size) {
    directive_->size = key_size;
    directive_->value_size = value_size;
    return *this;
}

ChainKernel &ChainKernel::streamed() {
    directive_->is_streamed = true;
    return *this;
}

ChainKernel &ChainKernel::paired() {
    directive_->is_paired = true;
    return *this;
}

ChainKernel &ChainKernel::any_size() {
    directive_->any_size = true;
    return *this;
}

ChainKernel &ChainKernel::gather() {
    directive_->gathers = true;
    return *this;
}

ChainKernel &ChainKernel::when(const Halide::Expr &condition) {
    directive_->add_condition(condition);
    return *this;
}

ChainKernel &ChainKernel::if_legal() {
    directive_->if_legal = true;
    return *this;
}

} // namespace sylvite
