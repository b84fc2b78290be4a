#include "tests/blackwell/stand_in.h"

#include "runtime/driver.h"

#include <array>
#include <fstream>
#include <map>
#include <nvrtc.h>

namespace sylvite::blackwell {
namespace {

namespace fs = std::filesystem;

std::string text_of(const fs::path &path) {
    const std::ifstream file(path);
    if (!file) throw std::runtime_error(concat("can't read ", path));
    return concat(file.rdbuf());
}

std::map<std::string, std::string> headers_of(const StandIn &stand_in) {
    std::map<std::string, std::string> headers;
    const fs::path folder = stand_in.kernels / "include";
    for (const fs::directory_entry &entry : fs::recursive_directory_iterator(folder))
        if (entry.is_regular_file()) headers[entry.path().lexically_relative(folder)] = text_of(entry.path());
    headers["instructions/tcgen05.cuh"] = text_of(stand_in.model);
    for (const auto &[header, from, to] : stand_in.edits) {
        const size_t at = headers[header].find(from);
        if (at == std::string::npos) throw std::logic_error(concat(header, " no longer holds `", from, "`"));
        headers[header].replace(at, from.size(), to);
    }
    return headers;
}

struct Installed {
    StandIn stand_in;
    runtime::Driver real;
};

Installed &installed() {
    static Installed state;
    return state;
}

CUresult get_attribute(int *value, CUdevice_attribute which, CUdevice device) {
    const CUresult result = installed().real.cuDeviceGetAttribute(value, which, device);
    const int sm = installed().stand_in.sm;
    if (which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) *value = sm / 10;
    if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN && sm >= 120) *value = 99 * 1024;
    return result;
}

CUresult load_nothing(CUmodule *module, const void *) {
    *module = nullptr;
    return CUDA_SUCCESS;
}

CUresult get_function(CUfunction *function, CUmodule, const char *symbol) {
    const runtime::Driver &real = installed().real;
    CUmodule module = nullptr;
    const CUresult result = real.cuModuleLoadData(&module, installed().stand_in.compile(symbol).data());
    return result != CUDA_SUCCESS ? result : real.cuModuleGetFunction(function, module, symbol);
}

} // namespace

std::string StandIn::compile(const std::string &symbol) const {
    const std::map<std::string, std::string> headers = headers_of(*this);
    std::vector<const char *> names, contents;
    for (const auto &[name, content] : headers) {
        names.push_back(name.c_str());
        contents.push_back(content.c_str());
    }
    nvrtcProgram program = nullptr;
    nvrtcCreateProgram(&program, text_of(kernels / concat("sm_", sm, "f") / (symbol + ".cu")).c_str(), symbol.c_str(),
                       static_cast<int>(names.size()), contents.data(), names.data());
    constexpr std::array options = {"-arch=sm_90a", "-std=c++20", "-default-device", "--fmad=false", "-w"};
    const bool compiled = nvrtcCompileProgram(program, options.size(), options.data()) == NVRTC_SUCCESS;
    size_t size = 0;
    (compiled ? nvrtcGetCUBINSize : nvrtcGetProgramLogSize)(program, &size);
    std::string result(size, '\0');
    (compiled ? nvrtcGetCUBIN : nvrtcGetProgramLog)(program, result.data());
    nvrtcDestroyProgram(&program);
    if (!compiled) throw std::logic_error(result);
    return result;
}

void install(const StandIn &stand_in) {
    runtime::Driver &functions = runtime::driver();
    installed() = {stand_in, functions};
    functions.cuDeviceGetAttribute = get_attribute;
    functions.cuModuleLoadData = load_nothing;
    functions.cuModuleGetFunction = get_function;
}

} // namespace sylvite::blackwell
