// Builds one of Python's generators into an archive, a header and a saved kernel, or finds those in the cache.
#include "backend/cuda/kernel_cache.h"
#include "backend/routes/loops/route.h"
#include "backend/support/system.h"
#include "compiler/autoscheduler/autoschedule.h"
#include "compiler/autoscheduler/stock.h"
#include "compiler/library.h"
#include "compiler/python/bridge.h"
#include "compiler/saved_kernel.h"
#include "planning/families.h"

#include <iostream>

namespace sylvite::backend::python {
namespace {

namespace fs = std::filesystem;

/// Python runs its generator for this target, and hands the result to `generated`. It says whether it did.
using Generate = bool (*)(const char *target, const char *autoscheduler, Generated *generated);

void set_generated(Generated &generated, const Pipeline &pipeline, const std::vector<Parameter> &inputs,
                   const std::vector<Pipeline> &stand_ins) {
    generated = {pipeline, inputs};
    for (const Pipeline &stand_in : stand_ins) {
        Directives &to = Directives::of(pipeline);
        const Directives &from = Directives::of(stand_in);
        std::ranges::copy(from.tensor_cores, std::back_inserter(to.tensor_cores));
        std::ranges::copy(from.row_kernels, std::back_inserter(to.row_kernels));
        std::ranges::copy(from.chains, std::back_inserter(to.chains));
        to.has_schedule = true;
    }
}

bool has_gpu_schedule(const Generated &generated) {
    return Directives::of(generated.pipeline).has_schedule || has_gpu_loops(Algorithm(generated.pipeline, true));
}

/// All that a library takes from one run of its generator.
std::string fingerprint(const Generated &generated) {
    std::vector<uint8_t> bytes;
    serialize_pipeline(generated.pipeline, bytes);
    std::string text(bytes.begin(), bytes.end());
    const auto describe = [&](const Parameter &buffer) {
        text += concat(buffer.name(), " ", buffer.type(), " ", buffer.dimensions(), "\n");
        for (int d = 0; buffer.is_buffer() && d < buffer.dimensions(); d++)
            for (const Expr &e : {buffer.min_constraint(d), buffer.extent_constraint(d), buffer.stride_constraint(d)})
                text += concat(e, "\n");
    };
    std::ranges::for_each(generated.inputs, describe); // Halide leaves out those that go unread.
    const auto add = [&](const auto &directives) {
        for (const auto &d : directives) text += concat(source_of(d, &Function::name), d.condition, d.if_legal, "\n");
    };
    const Directives &directives = Directives::of(generated.pipeline);
    add(directives.tensor_cores);
    add(directives.row_kernels);
    add(directives.chains);
    return text + concat(directives.has_schedule);
}

size_t hash_of_file(const fs::path &path) {
    const std::optional<std::string> bytes = read_file(path);
    require(bytes.has_value(), "can't read ", path, ", which Sylvite's package should hold");
    return std::hash<std::string>()(bytes.value_or(""));
}

/// What the back end prints, for Python to show as warnings, now and whenever the cache serves.
class Notes {
public:
    Notes() : before_(std::cerr.rdbuf(text_.rdbuf())) {}
    Notes(const Notes &) = delete;
    Notes &operator=(const Notes &) = delete;
    ~Notes() { std::cerr.rdbuf(before_); }

    [[nodiscard]] std::string text() const { return text_.str(); }

private:
    std::ostringstream text_;
    std::streambuf *before_;
};

struct Tools {
    std::string compiler;
    fs::path include, runtime;
};

/// The notes, and then the name and content of each file.
std::vector<std::string> compile_files(const LibraryOptions &options, const Tools &tools) {
    const Notes notes;
    compile_library(options);
    const std::string &name = options.kernels.library;
    const std::string stem = options.directory / name;
    const fs::path archive = options.directory / concat("lib", name, ".a");
    run_program({tools.compiler, "-std=c++17", "-O2", "-fPIC", "-I", tools.include, "-c", stem + "_entry.cpp", "-o",
                 stem + "_entry.o"});
    run_program({"ar", "rcsD", archive, stem + "_entry.o", stem + "_on_device.o", stem + "_on_host.o"});
    write_file(stem + ".sylvite", link_saved_kernel(name, {tools.compiler, archive, tools.runtime}));

    std::vector<std::string> parts = {notes.text()};
    for (const fs::path &file : std::vector<fs::path>{stem + ".h", stem + ".schedule.h", archive, stem + ".sylvite"})
        if (const std::optional<std::string> content = read_file(file))
            parts.insert(parts.end(), {file.filename(), *content});
    return parts;
}

LibraryOptions library_options(const std::string &name, const std::vector<std::string> &sms,
                               const std::string &autoscheduler, const std::vector<std::string> &settings,
                               bool requires_tensor_cores, int threads) {
    LibraryOptions options;
    options.kernels.library = name;
    for (const std::string &sm : sms) options.kernels.add_architecture(sm);
    options.kernels.requires_tensor_cores = requires_tensor_cores;
    options.kernels.toolchain.fatbinary = find_fatbinary();
    options.kernels.toolchain.threads = threads;
    options.autoscheduler.name = autoscheduler;
    for (size_t i = 0; i < settings.size(); i += 2) options.autoscheduler.extra[settings[i]] = settings[i + 1];
    options.is_for_saving = true;
    return options;
}

/// Returns the notes.
std::string build(LibraryOptions options, Generate generate, const std::string &directory, const std::string &compiler,
                  const std::string &package) {
    options.generate = [generate](const Target &target, const AutoschedulerParams &autoscheduler) {
        Generated generated;
        require(generate(target.to_string().c_str(), autoscheduler.name.c_str(), &generated), "the generator failed");
        return generated;
    };
    AutoschedulerParams &autoscheduler = options.autoscheduler;
    if (autoscheduler.name.empty() && !has_gpu_schedule(options.generate(gpu_target(), {})))
        autoscheduler.name = tensor_cores_autoscheduler;
    require(!autoscheduler.name.empty() || autoscheduler.extra.empty(), "params sets autoscheduler.",
            autoscheduler.extra.empty() ? "" : autoscheduler.extra.begin()->first,
            ", but the generator has a schedule of its own");

    const Tools tools{compiler, fs::path(package) / "include", fs::path(package) / "lib/libsylvite_runtime.a"};
    const std::string key = concat("library ", options.kernels.library, " ", join(options.kernels.architectures), " ",
                                   autoscheduler.to_string(), " ", options.kernels.requires_tensor_cores, " ", compiler,
                                   " ", nvrtc_identity(), " ", hash_of_file(tools.runtime), " ",
                                   hash_of_file(library_holding(reinterpret_cast<const void *>(&bind_building))), "\n",
                                   fingerprint(options.generate(gpu_target(), autoscheduler)),
                                   fingerprint(options.generate(cpu_target(options), autoscheduler)));

    const TemporaryDirectory scratch;
    options.directory = options.kernels.toolchain.kernel_directory = scratch.path;
    const KernelCache cache = KernelCache::open(scratch.path / "cache");
    std::vector<std::string> parts = cache.find_parts(key).value_or(std::vector<std::string>());
    if (parts.empty()) {
        if (!autoscheduler.name.empty() && autoscheduler.name != tensor_cores_autoscheduler)
            load_stock_plugin(autoscheduler.name);
        cache.store_parts(key, parts = compile_files(options, tools));
    }
    for (size_t i = 1; i < parts.size(); i += 2) write_file(fs::path(directory) / parts[i], parts[i + 1]);
    return parts[0];
}

} // namespace

void bind_building(BindingTable &bindings) {
    bindings.insert({{"set_generated", bound(set_generated)},
                     {"library_options", bound(library_options)},
                     {"build", bound(build)},
                     {"target_for", bound([](int sm) { return std::string(planning::target_for(sm)); })},
                     {"check_sm", bound([](const std::string &sm) { return concat(parse_architecture(sm)); })}});
}

} // namespace sylvite::backend::python
