// libautoschedule_tensorcores.so: the autoscheduler, and the whole back end, inside Halide's own generator driver.
#include "backend/host/halide_runtime.h"
#include "backend/routes/routes.h"
#include "backend/support/system.h"
#include "compiler/autoscheduler/autoschedule.h"

#include <cstdlib>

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

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): this is how a plugin registers.
[[maybe_unused]] const bool is_registered = (Pipeline::add_autoscheduler(tensor_cores_autoscheduler, schedule), true);

} // namespace
} // namespace sylvite::backend
