// The program that sylvite_add_library() links with a generator and runs. Its arguments are `--option=value` and
// the generator's own `parameter=value`.
#include "compiler/library.h"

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

LibraryOptions parse_options(std::span<char *> arguments) {
    LibraryOptions options;
    using Setter = std::function<void(const std::string &)>;
    const auto into = [](auto &field) -> Setter { return [&field](const std::string &value) { field = value; }; };
    const std::map<std::string, Setter> setters = {
        {"--name", into(options.kernels.library)},
        {"--generator", into(options.generator)},
        {"--directory", into(options.directory)},
        {"--kernel-directory", into(options.kernels.toolchain.kernel_directory)},
        {"--fatbinary", into(options.kernels.toolchain.fatbinary)},
        {"--objcopy", into(options.objcopy)},
        {"--cpu-features", into(options.cpu_features)},
        {"--autoscheduler", into(options.autoscheduler.name)},
        {"--require-tensor-cores",
         [&](const std::string &value) { options.kernels.requires_tensor_cores = value == "true"; }},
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
            options.parameters[name] = value;
        }
    }
    require(!options.kernels.architectures.empty(), "the SM list is empty");
    return options;
}

} // namespace
} // namespace sylvite::backend

int main(int argc, char **argv) {
    static sylvite::backend::Reporter reporter;
    Halide::set_custom_compile_time_error_reporter(&reporter);
    try {
        sylvite::backend::compile_library(sylvite::backend::parse_options(std::span(argv + 1, argc - 1)));
        return 0;
    } catch (const Halide::Error &error) {
        std::cerr << error.what() << '\n';
    } catch (const std::exception &error) {
        std::cerr << "error: " << error.what() << '\n';
    }
    return 1;
}
