#include "runtime/driver.h"

#include <dlfcn.h>

namespace sylvite::runtime {
namespace {

std::string error_name(const Driver &functions, CUresult result) {
    const char *name = nullptr;
    const bool known = functions.cuGetErrorName(result, &name) == CUDA_SUCCESS && name != nullptr;
    return known ? name : concat("CUDA error ", result);
}

template <class Function>
void find(void *library, const char *name, Function &function) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) fail(SYLVITE_NO_DEVICE, "the CUDA driver is too old: it has no ", name);
}

Driver open_driver() {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail(SYLVITE_NO_DEVICE, "there is no CUDA driver: ", dlerror());
    Driver functions;
    find(library, "cuDriverGetVersion", functions.cuDriverGetVersion);
    functions.cuDriverGetVersion(&functions.version);
    // Machine code runs on any driver of its toolkit's major version.
    if (constexpr int oldest = CUDA_VERSION / 1000 * 1000; functions.version < oldest)
        fail(SYLVITE_NO_DEVICE, "the NVIDIA driver supports CUDA ", cuda_version_name(functions.version),
             ", but Sylvite needs ", cuda_version_name(oldest), " or later; update the driver");
    // The extra step lets cuda.h add each function's version to its name.
#define SYLVITE_TEXT_OF(name) #name
#define SYLVITE_FIND(function) find(library, SYLVITE_TEXT_OF(function), functions.function);
    SYLVITE_DRIVER_FUNCTIONS(SYLVITE_FIND)
    if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS)
        fail(SYLVITE_NO_DEVICE, "the CUDA driver has no usable GPU: cuInit gave ", error_name(functions, result));
    return functions;
}

} // namespace

Driver &driver() {
    static Driver functions = open_driver();
    return functions;
}

std::string cuda_version_name(int version) {
    return concat(version / 1000, ".", version % 1000 / 10);
}

void fail_driver_call(CUresult result, const char *function) {
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? SYLVITE_OUT_OF_MEMORY : SYLVITE_DRIVER_ERROR, function, " failed with ",
         error_name(driver(), result));
}

} // namespace sylvite::runtime
