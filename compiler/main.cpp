// The program that sylvite_add_library() links with a generator and runs. Its arguments are `--option=value` and
// the generator's own `parameter=value`.
#include "backend/support/system.h"
#include "compiler/library.h"
#include "compiler/saved_kernel.h"

#include <cstring>
#include <iostream>
#include <span>

namespace sylvite::backend {
namespace {

/// The CPU variants convert 16-bit floats by bit operations on purpose, so Halide's warning about that is dropped.
struct Reporter : CompileTimeErrorReporter {
    void warning(const char *message) override {
        if (std::strstr(message, "float16 type operation is emulated") == nullptr) std::cerr << message;
    }
    [[noreturn]] void error(const char *message) override { throw BuildError(message); }
};

struct Command {
    LibraryOptions library;
    std::string generator;
    std::map<std::string, std::string> parameters;
    std::filesystem::path saved_kernel; // If it is given, the library has been built, and is only to be linked.
    Linking linking;
};

Command parse_command(std::span<char *> arguments) {
    Command command;
    LibraryOptions &options = command.library;
    using Setter = std::function<void(const std::string &)>;
    const auto into = [](auto &field) -> Setter { return [&field](const std::string &value) { field = value; }; };
    const std::map<std::string, Setter> setters = {
        {"--name", into(options.kernels.library)},
        {"--generator", into(command.generator)},
        {"--directory", into(options.directory)},
        {"--kernel-directory", into(options.kernels.toolchain.kernel_directory)},
        {"--fatbinary", into(options.kernels.toolchain.fatbinary)},
        {"--objcopy", into(options.objcopy)},
        {"--cpu-features", into(options.cpu_features)},
        {"--autoscheduler", into(options.autoscheduler.name)},
        {"--require-tensor-cores",
         [&](const std::string &value) { options.kernels.requires_tensor_cores = value == "true"; }},
        {"--for-saving", [&](const std::string &value) { options.is_for_saving = value == "true"; }},
        {"--save", into(command.saved_kernel)},
        {"--compiler", into(command.linking.compiler)},
        {"--archive", into(command.linking.archive)},
        {"--runtime", into(command.linking.runtime)},
        {"--plugin", [](const std::string &path) { load_plugin(path); }},
        {"--sm", [&](const std::string &value) { options.kernels.add_architecture(value); }},
    };
    for (const std::string argument : arguments) {
        const size_t equals = argument.find('=');
        require(equals != std::string::npos, "the argument `", argument, "` must have the form name=value");
        const std::string name = argument.substr(0, equals), value = argument.substr(equals + 1);
        if (setters.contains(name)) {
            setters.at(name)(value);
        } else if (constexpr std::string_view prefix = "autoscheduler."; name.starts_with(prefix)) {
            options.autoscheduler.extra[name.substr(prefix.size())] = value;
        } else {
            command.parameters[name] = value;
        }
    }
    return command;
}

void run(Command command) {
    LibraryOptions &options = command.library;
    if (!command.saved_kernel.empty())
        return write_file(command.saved_kernel, link_saved_kernel(options.kernels.library, command.linking));
    require(!options.kernels.architectures.empty(), "the SM list is empty");
    const std::vector<std::string> known = GeneratorRegistry::enumerate();
    require(std::ranges::count(known, command.generator) > 0, "there is no generator `", command.generator,
            "`; the sources register: ", join(known));

    std::vector<AbstractGeneratorPtr> generators; // A pipeline's extern stages and passes may refer to its generator.
    options.generate = [&](const Target &target, const AutoschedulerParams &autoscheduler) {
        AbstractGenerator &generator = *generators.emplace_back(
            GeneratorRegistry::create(command.generator, GeneratorContext(target, autoscheduler)));
        for (const auto &[name, value] : command.parameters) generator.set_generatorparam_value(name, value);
        Generated generated{generator.build_pipeline(), {}};
        for (const AbstractGenerator::ArgInfo &info : generator.arginfos())
            if (info.dir == ArgInfoDirection::Input)
                std::ranges::copy(generator.input_parameter(info.name), std::back_inserter(generated.inputs));
        return generated;
    };
    compile_library(options);
}

} // namespace
} // namespace sylvite::backend

int main(int argc, char **argv) {
    static sylvite::backend::Reporter reporter;
    Halide::set_custom_compile_time_error_reporter(&reporter);
    try {
        sylvite::backend::run(sylvite::backend::parse_command(std::span(argv + 1, argc - 1)));
        return 0;
    } catch (const Halide::Error &error) {
        std::cerr << error.what() << '\n';
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
    }
    return 1;
}
