// A CUDA driver with no GPU behind it. It records what it is asked, and fails when it is told to.
#pragma once
#include <cuda.h>

#include <map>
#include <mutex>
#include <string>
#include <vector>

struct CUctx_st {
    unsigned long long id;
    int device;
};

struct CUstream_st {
    CUcontext context;
};

struct FakeLaunch {
    std::string kernel;
    unsigned long long context;
    CUstream stream;
    unsigned shared_bytes, shared_limit;
};

struct FakeDriver {
    std::vector<int> sms = {90, 80, 86, 89, 75, 130, 100, 103, 120, 121}; // One device for each.
    CUresult init_result = CUDA_SUCCESS;
    /// The call that is this many from now fails.
    int calls_until_failure = -1;
    CUresult failure = CUDA_ERROR_UNKNOWN;
    std::string failed_function;

    std::vector<FakeLaunch> launches;
    int modules = 0, allocations = 0, retained = 0;
    bool capturing = false, capture_broken = false;
    std::mutex mutex;

    /// An address that the driver takes for memory of this device.
    static void *pointer(int device, int index) {
        return reinterpret_cast<void *>((device + 1ULL) << 48 | (index + 0ULL) << 40);
    }
    /// A new context, made current.
    CUcontext make_context(int device);
};

FakeDriver &fake_driver();
/// This thread's stack of contexts.
std::vector<CUcontext> &fake_contexts();
