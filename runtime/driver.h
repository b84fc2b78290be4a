// The CUDA driver, opened on first use, so that programs start without one.
#pragma once
#include "runtime/failure.h"

#include <cuda.h>

namespace sylvite::runtime {

#define SYLVITE_DRIVER_FUNCTIONS(X)                                                                                    \
    X(cuDriverGetVersion)                                                                                              \
    X(cuInit)                                                                                                          \
    X(cuGetErrorName)                                                                                                  \
    X(cuDeviceGet)                                                                                                     \
    X(cuDeviceGetAttribute)                                                                                            \
    X(cuDeviceGetName)                                                                                                 \
    X(cuDevicePrimaryCtxRetain)                                                                                        \
    X(cuDevicePrimaryCtxRelease)                                                                                       \
    X(cuCtxGetCurrent)                                                                                                 \
    X(cuCtxPushCurrent)                                                                                                \
    X(cuCtxPopCurrent)                                                                                                 \
    X(cuCtxGetId)                                                                                                      \
    X(cuCtxGetDevice)                                                                                                  \
    X(cuCtxGetDevResource)                                                                                             \
    X(cuStreamGetCtx)                                                                                                  \
    X(cuThreadExchangeStreamCaptureMode)                                                                               \
    X(cuPointerGetAttributes)                                                                                          \
    X(cuModuleLoadData)                                                                                                \
    X(cuModuleUnload)                                                                                                  \
    X(cuModuleGetFunction)                                                                                             \
    X(cuFuncSetAttribute)                                                                                              \
    X(cuTensorMapEncodeTiled)                                                                                          \
    X(cuLaunchKernelEx)                                                                                                \
    X(cuMemcpyDtoDAsync)                                                                                               \
    X(cuMemsetD32Async)                                                                                                \
    X(cuMemPoolCreate)                                                                                                 \
    X(cuMemPoolSetAttribute)                                                                                           \
    X(cuMemAllocFromPoolAsync)                                                                                         \
    X(cuMemFreeAsync)                                                                                                  \
    X(cuMemGetInfo)                                                                                                    \
    X(cuMemAlloc)                                                                                                      \
    X(cuEventCreate)                                                                                                   \
    X(cuEventDestroy)                                                                                                  \
    X(cuEventRecord)                                                                                                   \
    X(cuEventQuery)                                                                                                    \
    X(cuStreamWaitEvent)                                                                                               \
    X(cuStreamGetCaptureInfo)                                                                                          \
    X(cuUserObjectCreate)                                                                                              \
    X(cuUserObjectRelease)                                                                                             \
    X(cuGraphRetainUserObject)

struct Driver {
#define SYLVITE_POINTER_TO(function) decltype(&::function) function = nullptr;
    SYLVITE_DRIVER_FUNCTIONS(SYLVITE_POINTER_TO)
#undef SYLVITE_POINTER_TO
    int version = 0; // The latest CUDA that it supports: 13010 is 13.1.
};

/// Fails with SYLVITE_NO_DEVICE if there is no usable driver. A later call tries again.
/// Only tests replace its functions.
Driver &driver();

/// Such as "13.1", for 13010.
std::string cuda_version_name(int version);

[[noreturn]] void fail_driver_call(CUresult result, const char *function);

inline void check_driver(CUresult result, const char *function) {
    if (result != CUDA_SUCCESS) [[unlikely]]
        fail_driver_call(result, function);
}

#define SYLVITE_DRIVER(function, ...) check_driver(driver().function(__VA_ARGS__), #function)

/// While any thread captures a graph, allocating and loading would otherwise fail, and invalidate that capture.
class OutsideCapture {
public:
    OutsideCapture() noexcept { driver().cuThreadExchangeStreamCaptureMode(&mode_); }
    OutsideCapture(const OutsideCapture &) = delete;
    OutsideCapture &operator=(const OutsideCapture &) = delete;
    ~OutsideCapture() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

private:
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

} // namespace sylvite::runtime
