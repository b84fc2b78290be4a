// libautoschedule_tensorcores.so: the autoscheduler, and the whole back end, inside Halide's own generator driver.
#include "backend/host/halide_runtime.h"
#include "backend/routes/routes.h"
#include "backend/support/system.h"
#include "compiler/autoscheduler/autoschedule.h"
#include "compiler/inductor/inductor.h"

#include <dlfcn.h>
#include <regex>

namespace sylvite::backend {
namespace {

/// The kernels are compiled as Halide lowers the pipeline, so it owns what that needs, as a pass that does nothing.
struct PluginBuild : IRMutator {
    KernelBuild kernels;
    std::optional<TemporaryDirectory> scratch;
};

std::string take(std::map<std::string, std::string> &parameters, const std::string &name,
                 const std::string &otherwise) {
    const auto found = parameters.extract(name);
    return found ? found.mapped() : otherwise;
}

void schedule(const Pipeline &given, const Target &target, const AutoschedulerParams &parameters,
              AutoSchedulerResults *results) {
    require(target.has_feature(Target::CUDA), "the target is ", target.to_string(),
            ", but Sylvite::TensorCores needs the feature cuda; add FEATURES cuda");
    Pipeline pipeline = given;
    auto *build = new PluginBuild;
    pipeline.add_custom_lowering_pass(build);

    std::map<std::string, std::string> rest = parameters.extra;
    KernelBuild &kernels = build->kernels;
    kernels.library = identifier(pipeline.outputs()[0].name());
    std::istringstream sms(take(rest, "sms", SYLVITE_SMS));
    for (std::string sm; std::getline(sms, sm, ',');) kernels.add_architecture(sm);
    require(!kernels.architectures.empty(), "autoscheduler.sms is empty, but must list SMs, such as 80,90a");
    const std::string requires_them = take(rest, "require_tensor_cores", "false");
    require(requires_them == "true" || requires_them == "false", "autoscheduler.require_tensor_cores is `",
            requires_them, "`, but must be true or false");
    kernels.requires_tensor_cores = requires_them == "true";
    kernels.toolchain.fatbinary = take(rest, "fatbinary", find_fatbinary());
    kernels.toolchain.kernel_directory = take(rest, "kernel_directory", "");
    if (kernels.toolchain.kernel_directory.empty()) kernels.toolchain.kernel_directory = build->scratch.emplace().path;

    results->schedule_source = autoschedule(pipeline, target, AutoOptions::parse(rest), kernels, false);
    apply_routes(pipeline, take_directives(pipeline), kernels, false);
    add_halide_runtime_pass(pipeline, kernels.library);
}

/// Inductor passes no parameters of ours, and keys its caches by the scheduler's name. So sylvite.compiler links this
/// file under a name that says which SMs are wanted and which build this is, such as `sylvite_90a_80_build1f2e`.
std::string name_for_inductor() {
    Dl_info info{};
    dladdr(reinterpret_cast<const void *>(&schedule), &info);
    const std::regex form(R"(.*libautoschedule_(sylvite_\w+)\.so)");
    std::cmatch found;
    return std::regex_match(info.dli_fname, found, form) ? found.str(1) : "";
}

void schedule_for_inductor(const Pipeline &given, const Target &target, const AutoschedulerParams &parameters,
                           AutoSchedulerResults *results) {
    require(target.has_feature(Target::CUDA) && target.has_feature(Target::UserContext), "the target is ",
            target.to_string(), ", but must have cuda and user_context, as Inductor's for a GPU does");
    Pipeline pipeline = given;
    auto *build = new PluginBuild;
    pipeline.add_custom_lowering_pass(build);
    KernelBuild &kernels = build->kernels;
    kernels.library = "inductor";
    std::istringstream words(parameters.name);
    for (std::string word; std::getline(words, word, '_');)
        if (std::isdigit(word[0]) != 0) kernels.add_architecture(word);
    kernels.toolchain.fatbinary = find_fatbinary();
    kernels.toolchain.kernel_directory = build->scratch.emplace().path;
    results->schedule_source = compile_for_inductor(pipeline, kernels);
}

[[gnu::constructor]] void register_autoschedulers() {
    const std::string own = name_for_inductor();
    Pipeline::add_autoscheduler(own.empty() ? tensor_cores_autoscheduler : own,
                                own.empty() ? schedule : schedule_for_inductor);
}

} // namespace
} // namespace sylvite::backend
