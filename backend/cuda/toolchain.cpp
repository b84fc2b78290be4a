#include "backend/cuda/toolchain.h"

#include "backend/cuda/kernel_cache.h"
#include "backend/support/embedded.h"
#include "backend/support/system.h"
#include "planning/families.h"

#include <algorithm>
#include <dlfcn.h>
#include <future>
#include <mutex>
#include <nvrtc.h>
#include <regex>
#include <thread>

namespace sylvite::backend {
namespace {

using Headers = std::map<std::string, std::string>;

constexpr int oldest_toolkit = 13;
constexpr const char *compression = "--compress-mode=size"; // A sixth smaller than the default.

std::filesystem::path nvrtc_library() {
    return library_holding(reinterpret_cast<const void *>(&nvrtcVersion));
}

std::filesystem::path nvrtc_directory() {
    return nvrtc_library().parent_path();
}

void start_nvrtc() {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    // Not a refusal, which if_legal() would take for one variant's.
    if (major < oldest_toolkit)
        throw std::runtime_error(concat("the CUDA Toolkit in ", nvrtc_directory(), " is ", major, ".", minor,
                                        ", but Sylvite needs ", oldest_toolkit, ".0 or later"));
    // NVRTC opens its builtins by name alone, which finds them only if they are loaded or on the loader's path.
    dlopen((nvrtc_directory() / concat("libnvrtc-builtins.so.", major, ".", minor)).c_str(), RTLD_LAZY | RTLD_GLOBAL);
}

void add_included(const std::string &source, Headers &headers) {
    constexpr std::string_view directive = "#include \"";
    for (size_t at = source.find(directive); at != std::string::npos; at = source.find(directive, at)) {
        at += directive.size();
        const auto file = embedded_files().find(source.substr(at, source.find('"', at) - at));
        if (file != embedded_files().end() && headers.insert(*file).second) add_included(file->second, headers);
    }
}

class Program {
public:
    Program(const std::string &file, const std::string &source, const Headers &headers) {
        start_nvrtc();
        std::vector<const char *> names, contents;
        for (const auto &[name, content] : headers) {
            names.push_back(name.c_str());
            contents.push_back(content.c_str());
        }
        const nvrtcResult result = nvrtcCreateProgram(&program_, source.c_str(), file.c_str(),
                                                      static_cast<int>(names.size()), contents.data(), names.data());
        require(result == NVRTC_SUCCESS, "NVRTC can't start: ", nvrtcGetErrorString(result));
    }
    Program(const Program &) = delete;
    Program &operator=(const Program &) = delete;
    ~Program() { nvrtcDestroyProgram(&program_); }

    bool compile(const std::vector<std::string> &options) {
        std::vector<const char *> texts;
        for (const std::string &option : options) texts.push_back(option.c_str());
        return nvrtcCompileProgram(program_, static_cast<int>(texts.size()), texts.data()) == NVRTC_SUCCESS;
    }

    [[nodiscard]] std::string log() const { return text(fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog)); }
    [[nodiscard]] std::string ptx() const { return text(fetch(nvrtcGetPTXSize, nvrtcGetPTX)); }
    [[nodiscard]] std::string cubin() const { return fetch(nvrtcGetCUBINSize, nvrtcGetCUBIN); }

private:
    static std::string text(const std::string &terminated) { return terminated.substr(0, terminated.find('\0')); }

    std::string fetch(nvrtcResult (*get_size)(nvrtcProgram, size_t *), nvrtcResult (*get)(nvrtcProgram, char *)) const {
        size_t size = 0;
        get_size(program_, &size);
        std::string bytes(size, '\0');
        get(program_, bytes.data());
        return bytes;
    }

    nvrtcProgram program_ = nullptr;
};

/// nvrtcVersion() leaves out the patch level and the build, but each PTX file's heading has them.
const std::string &compiler_version() {
    static const std::string heading = [] {
        Program program("empty.cu", "", {});
        if (!program.compile({"-arch=compute_80", "--minimal"}))
            throw std::runtime_error(concat("NVRTC can't compile an empty file:\n", program.log()));
        return program.ptx();
    }();
    return heading;
}

void require_fast(const std::string &log) {
    static const std::regex spill("([1-9][0-9]*) bytes (spill stores|stack frame)");
    if (std::smatch found; std::regex_search(log, found, spill))
        throw SlowKernel(concat("it spills ", found[1], " bytes of registers to memory; give a thread less to hold"));
    if (log.find("instructions are serialized") != std::string::npos)
        throw SlowKernel("the assembler had to serialise its wgmma instructions; use a smaller tile");
}

void write_outputs(const std::string &stem, const CompiledKernel &kernel) {
    write_file(stem + ".cubin", kernel.cubin);
    write_file(stem + ".ptx", kernel.ptx);
    write_file(stem + ".log", kernel.log);
}

std::string make_fat_binary(const std::string &fatbinary, const CompiledKernel &kernel,
                            abi::Architecture architecture) {
    const TemporaryDirectory folder;
    const std::string stem = folder.path / "kernel", sm = concat(architecture).substr(std::string_view("sm_").size());
    write_outputs(stem, kernel);
    std::vector<std::string> command = {fatbinary,
                                        "--64",
                                        "--compress-all",
                                        compression,
                                        "--create=" + stem + ".fatbin",
                                        concat("--image3=kind=elf,sm=", sm, ",file=", stem, ".cubin")};
    if (architecture.suffix == 0) command.push_back(concat("--image3=kind=ptx,sm=", sm, ",file=", stem, ".ptx"));
    run_program(command);
    return read_file(stem + ".fatbin").value_or("");
}

} // namespace

std::string Toolchain::compile(const std::string &name, const std::string &source, abi::Architecture architecture,
                               CompileOptions options) const {
    const std::string stem = kernel_directory / concat(architecture) / name;
    const std::string text =
        concat("// Generated by Sylvite for ", architecture, ". The headers are in ../include.\n", source);
    write_file(stem + ".cu", text);
    const std::vector<std::string> flags = {concat("-arch=", architecture),
                                            "-std=c++20",
                                            "-default-device",
                                            "--ptxas-options=-v",
                                            "--minimal", // It starts sooner.
                                            options.may_fuse ? "--fmad=true" : "--fmad=false"};
    Headers headers;
    add_included(source, headers);
    std::string key = concat(compiler_version(), join(flags, " "), " ", compression, "\n", text);
    for (const auto &[path, content] : headers) {
        write_file(kernel_directory / "include" / path, content);
        key += concat(path, "\n", content);
    }

    const KernelCache cache = KernelCache::open(kernel_directory / "cache");
    const auto compile_into_cache = [=, fatbinary = fatbinary] {
        Program program(name + ".cu", text, headers);
        if (!program.compile(flags))
            throw std::logic_error(concat("NVRTC can't compile ", stem, ".cu:\n", program.log()));
        CompiledKernel compiled{program.log(), program.ptx(), program.cubin(), ""};
        compiled.fat_binary = make_fat_binary(fatbinary, compiled, architecture);
        static std::once_flag trimmed;
        std::call_once(trimmed, [&] { cache.trim(); });
        cache.store(key, compiled);
        return compiled;
    };
    std::optional<CompiledKernel> kernel = cache.find(key);
    if (!kernel && backlog != nullptr) {
        backlog->emplace(key, compile_into_cache);
        return "pending";
    }
    if (!kernel) kernel = compile_into_cache();
    write_outputs(stem, *kernel);
    if (options.must_be_fast) require_fast(kernel->log);
    return kernel->fat_binary;
}

void work_off(const Backlog &backlog, int threads) {
    std::mutex mutex;
    auto next = backlog.begin();
    const auto work = [&] {
        for (std::unique_lock lock(mutex); next != backlog.end(); lock.lock()) {
            std::packaged_task<void()> task(next++->second); // It keeps an exception to itself.
            lock.unlock();
            task();
        }
    };
    std::vector<std::jthread> workers;
    while (std::ssize(workers) < std::min<ptrdiff_t>(threads, std::ssize(backlog))) workers.emplace_back(work);
}

std::string nvrtc_identity() {
    const std::filesystem::path library = nvrtc_library();
    return concat(library.filename(), std::filesystem::file_size(library));
}

std::string find_fatbinary() {
    // Toolkits keep their libraries in lib, lib64 or targets/*/lib.
    for (const char *root : {"..", "../../.."})
        if (const auto program = nvrtc_directory() / root / "bin/fatbinary"; std::filesystem::exists(program))
            return program;
    return "fatbinary";
}

abi::Architecture parse_architecture(const std::string &text) {
    std::vector<std::string> known;
    for (const planning::Family &family : planning::families())
        for (const planning::Gpu &gpu : family.gpus)
            if (gpu.target != nullptr) known.emplace_back(gpu.target);
    const std::string name = text.starts_with("sm_") ? text.substr(3) : text;
    require(std::ranges::count(known, name) > 0, "the SM `", text, "` is not one of ", join(known));
    return {std::stoi(name), name.back() >= 'a' ? name.back() : '\0'};
}

} // namespace sylvite::backend
