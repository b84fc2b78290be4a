#include "backend/library.h"

#include "backend/host/cpu_variant.h"
#include "backend/host/entry_point.h"
#include "backend/host/standalone.h"
#include "backend/routes.h"
#include "backend/system.h"

namespace sylvite::backend {
namespace {

Target base_target() {
    const Target host = get_host_target();
    return {host.os,
            host.arch,
            host.bits,
            {Target::NoRuntime, Target::UserContext, Target::NoBoundsQuery, Target::LargeBuffers}};
}

/// One run of the generator, for one target.
class Instance {
public:
    Instance(const LibraryOptions &options, const Target &target) : target(target), options_(options) {
        const std::vector<std::string> known = GeneratorRegistry::enumerate();
        require(std::ranges::count(known, options.generator) > 0, "there is no generator `", options.generator,
                "`; the sources register: ", join(known));
        generator_ = GeneratorRegistry::create(options.generator, GeneratorContext(target, options.autoscheduler));
        for (const auto &[name, value] : options.parameters) generator_->set_generatorparam_value(name, value);
        pipeline = generator_->build_pipeline();

        for (const AbstractGenerator::ArgInfo &info : generator_->arginfos()) {
            if (info.dir != ArgInfoDirection::Input) continue;
            for (const Parameter &input : generator_->input_parameter(info.name)) {
                inputs_.push_back(input.is_buffer()
                                      ? buffer_argument(input, Argument::InputBuffer)
                                      : Argument(input.name(), Argument::InputScalar, input.type(), 0, {}));
            }
        }
        arguments = inputs_;
        for (const Func &output : pipeline.outputs())
            for (const Parameter &buffer : output.function().output_buffers())
                arguments.push_back(buffer_argument(buffer, Argument::OutputBuffer));
        for (Argument &argument : arguments) argument.name = plain_name(argument.name);
    }

    /// Lifts Halide's default of a dense innermost dimension, and returns the condition that it holds.
    Expr allow_any_strides() {
        Expr dense = const_true();
        for (Parameter &buffer : buffers_) {
            if (buffer.dimensions() == 0 || !is_const_one(buffer.stride_constraint(0))) continue;
            buffer.set_stride_constraint(0, Expr());
            dense = dense && Variable::make(Int(32), buffer.name() + ".stride.0", buffer) == 1;
        }
        return is_const(dense) ? Expr() : dense;
    }

    void autoschedule() const {
        AutoschedulerParams parameters = options_.autoscheduler;
        if (parameters.name == "Mullapudi2016") parameters.extra.emplace("experimental_gpu_schedule", "1");
        if (parameters.name == "Anderson2021") parameters.extra.emplace("parallelism", "132");
        pipeline.apply_autoscheduler(target, parameters);
    }

    void compile(const std::string &function) {
        std::map<std::string, int> ranks;
        for (const Argument &argument : arguments) ranks[argument.name] = argument.dimensions;
        add_standalone_pass(pipeline, ranks);
        const std::filesystem::path object = options_.directory / (function + ".o");
        std::filesystem::create_directories(options_.directory);
        pipeline.compile_to_module(inputs_, function, target, LinkageType::ExternalPlusArgv)
            .compile({{OutputFileType::object, object}});
        rename_runtime_symbols(options_.objcopy, object);
    }

    Target target;
    Pipeline pipeline;
    std::vector<Argument> arguments;

private:
    Argument buffer_argument(const Parameter &buffer, Argument::Kind kind) {
        buffers_.push_back(buffer);
        return {buffer.name(), kind, buffer.type(), buffer.dimensions(), {}};
    }

    const LibraryOptions &options_;
    AbstractGeneratorPtr generator_;
    std::vector<Argument> inputs_;
    std::vector<Parameter> buffers_;
};

} // namespace

void compile_library(LibraryOptions options) {
    const std::string name = options.kernels.library;
    require(name == identifier(name), "the library name `", name, "` must be a C identifier that starts with a letter");

    Instance gpu(options, base_target().with_feature(Target::CUDA).with_feature(Target::CUDACapability80));
    if (!options.autoscheduler.name.empty()) gpu.autoschedule();
    const Routing routing = apply_routes(gpu.pipeline, take_directives(gpu.pipeline), options.kernels, true);
    // Stock schedules count on dense vectors. Halide 21 can't lower warp shuffles with 64-bit indices.
    if (!routing.has_loop_nests) gpu.allow_any_strides();
    gpu.target.set_feature(Target::LargeBuffers, !routing.has_gpu_lanes);
    gpu.compile(name + "_on_device");

    Target cpu_target = base_target().with_feature(Target::StrictFloat);
    if (cpu_target.arch == Target::X86 && !options.cpu_features.empty())
        cpu_target = Target(cpu_target.to_string() + "-" + options.cpu_features);
    Instance cpu(options, cpu_target);
    schedule_for_cpu(cpu.pipeline, take_directives(cpu.pipeline),
                     routing.has_loop_nests ? Expr() : cpu.allow_any_strides());
    cpu.compile(name + "_on_host");

    write_file(options.directory / (name + ".h"), entry_header(name, gpu.arguments));
    write_file(options.directory / (name + "_entry.cpp"),
               entry_source(options.kernels, gpu.arguments, cpu_target.has_feature(Target::AVX2)));
}

} // namespace sylvite::backend
