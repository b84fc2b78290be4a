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
    unsigned multiprocessors = 132, largest_cluster = 8; // A green context has fewer.
};

struct CUstream_st {
    CUcontext context;
    bool is_captured = false;
};

struct FakeLaunch {
    std::string kernel;
    unsigned long long context;
    CUstream stream;
    unsigned shared_bytes, shared_limit, blocks;
    std::vector<cuuint64_t> map_words; // The second of each tensor map that was encoded for it, as all ones.
};

struct FakeDriver {
    std::vector<int> sms = {90, 80, 86, 89, 75, 130, 100, 103, 120, 121}; // One device for each.
    CUresult init_result = CUDA_SUCCESS;
    int version = CUDA_VERSION;
    bool has_pools = true;
    CUresult pool_result = CUDA_SUCCESS, load_result = CUDA_SUCCESS;
    size_t free_bytes = size_t{1} << 36;
    /// The call that is this many from now fails.
    int calls_until_failure = -1;
    CUresult failure = CUDA_ERROR_UNKNOWN;
    std::string failed_function;

    std::vector<FakeLaunch> launches;
    int modules = 0, allocations = 0, retained = 0;
    size_t pooled_bytes = 0; // Of every allocation so far.
    int plain_allocations = 0;
    bool are_events_done = true;
    std::vector<std::pair<CUhostFn, void *>> graph_objects;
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
