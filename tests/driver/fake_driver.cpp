#include "tests/driver/fake_driver.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <span>
#include <utility>

struct CUfunc_st {
    std::string name;
    unsigned long long context;
    int shared_limit = 0;
};

namespace {

thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
// Those since this thread's last launch. The array needs no destructor, which tests of calls at exit rely on.
thread_local std::array<const CUtensorMap *, 8> encoded_maps{};

template <class Body>
CUresult call(const char *function, const Body &body) {
    FakeDriver &fake = fake_driver();
    const std::scoped_lock lock(fake.mutex);
    if (fake.calls_until_failure-- == 0) {
        fake.failed_function = function;
        encoded_maps = {};
        return fake.failure;
    }
    body(fake);
    return CUDA_SUCCESS;
}

void note_unsafe_call(FakeDriver &fake) {
    fake.capture_broken |= fake.capturing && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

CUcontext new_context(int device) {
    static std::deque<CUctx_st> all;
    return &all.emplace_back(CUctx_st{all.size() + 1, device});
}

} // namespace

FakeDriver &fake_driver() {
    static auto *fake = new FakeDriver; // Never destroyed, as a real driver outlasts a program's destructors.
    return *fake;
}

std::vector<CUcontext> &fake_contexts() {
    thread_local std::vector<CUcontext> stack;
    return stack;
}

CUcontext FakeDriver::make_context(int device) {
    const std::scoped_lock lock(mutex);
    return (fake_contexts() = {new_context(device)})[0];
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuDriverGetVersion(int *version) {
    *version = fake_driver().version;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
    return fake_driver().init_result;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
            : error == CUDA_ERROR_NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
                                              : "CUDA_ERROR_UNKNOWN";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return ordinal >= 0 && ordinal < std::ssize(fake_driver().sms) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    return call(__func__, [&](FakeDriver &fake) {
        const int sm = fake.sms.at(device), kilobytes = sm == 90 || sm / 10 == 10 ? 227 : sm == 80 ? 163 : 99;
        *value = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR   ? sm / 10
                 : which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? sm % 10
                 : which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT     ? 132
                 : which == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED   ? static_cast<int>(fake.has_pools)
                                                                         : kilobytes * 1024;
    });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
    return call(__func__, [&](FakeDriver &) { std::snprintf(name, length, "Fake GPU"); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return call(__func__, [&](FakeDriver &fake) {
        static std::map<int, CUcontext> primary;
        *context = primary.try_emplace(device, new_context(device)).first->second;
        fake.retained++;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
    const std::scoped_lock lock(fake_driver().mutex);
    fake_driver().retained--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    return call(__func__, [&](FakeDriver &) { *context = fake_contexts().empty() ? nullptr : fake_contexts().back(); });
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return call(__func__, [&](FakeDriver &) { fake_contexts().push_back(context); });
}

CUresult cuCtxPopCurrent(CUcontext *) {
    fake_contexts().pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
    return call(__func__, [&](FakeDriver &) { *id = context->id; });
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return call(__func__, [&](FakeDriver &) { *device = fake_contexts().back()->device; });
}

CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *resource, CUdevResourceType) {
    return call(__func__, [&](FakeDriver &) {
        resource->sm.smCount = context->multiprocessors;
        resource->sm.smCoscheduledAlignment = context->largest_cluster;
    });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    return call(__func__, [&](FakeDriver &) { *context = stream->context; });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *which, void **values, CUdeviceptr pointer) {
    return call(__func__, [&](FakeDriver &) {
        const int device = static_cast<int>(pointer >> 48) - 1;
        for (unsigned i = 0; i < count; i++) {
            const int kind = device < 0 ? 0 : CU_MEMORYTYPE_DEVICE;
            *static_cast<int *>(values[i]) = which[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE      ? kind
                                             : which[i] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? device
                                                                                               : 0;
        }
    });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    constexpr unsigned fat_binary = 0xba55ed50;
    if (std::memcmp(image, &fat_binary, sizeof(fat_binary)) != 0) return CUDA_ERROR_INVALID_IMAGE;
    if (fake_driver().load_result != CUDA_SUCCESS) return fake_driver().load_result;
    return call(__func__, [&](FakeDriver &fake) {
        note_unsafe_call(fake);
        fake.modules++;
        *module = reinterpret_cast<CUmodule>(fake_contexts().back());
    });
}

CUresult cuModuleUnload(CUmodule) {
    const std::scoped_lock lock(fake_driver().mutex);
    fake_driver().modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    static std::deque<CUfunc_st> all;
    return call(__func__, [&](FakeDriver &) {
        *function = &all.emplace_back(CUfunc_st{name, reinterpret_cast<CUcontext>(module)->id});
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    return call(__func__, [&](FakeDriver &) {
        if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) function->shared_limit = value;
    });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType, cuuint32_t rank, void *data, const cuuint64_t *,
                                const cuuint64_t *strides, const cuuint32_t *, const cuuint32_t *,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
    auto bits = reinterpret_cast<uintptr_t>(data);
    for (cuuint32_t d = 0; d + 1 < rank; d++) bits |= strides[d];
    if (bits % 16 != 0) return CUDA_ERROR_INVALID_VALUE;
    std::memset(map, 0xff, sizeof(*map));
    return call(__func__, [&](FakeDriver &) { *std::ranges::find(encoded_maps, nullptr) = map; });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **, void **) {
    if (function->context != fake_contexts().back()->id) return CUDA_ERROR_INVALID_HANDLE;
    for (const CUlaunchAttribute &attribute : std::span(config->attrs, config->numAttrs)) {
        const auto &[x, y, z] = attribute.value.clusterDim;
        if (attribute.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION &&
            x * y * z > fake_contexts().back()->largest_cluster)
            return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    }
    return call(__func__, [&](FakeDriver &fake) {
        FakeLaunch &launch =
            fake.launches.emplace_back(FakeLaunch{function->name,
                                                  function->context,
                                                  config->hStream,
                                                  config->sharedMemBytes,
                                                  static_cast<unsigned>(function->shared_limit),
                                                  config->gridDimX * config->gridDimY * config->gridDimZ,
                                                  {}});
        for (const CUtensorMap *map : std::exchange(encoded_maps, {}))
            if (map != nullptr) launch.map_words.push_back(map->opaque[1]);
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr, CUdeviceptr, size_t, CUstream) {
    return call(__func__, [](FakeDriver &) {});
}

CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t, CUstream) {
    return call(__func__, [](FakeDriver &) {});
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    return call(__func__, [&](FakeDriver &fake) {
        note_unsafe_call(fake);
        *pool = static_cast<CUmemoryPool>(FakeDriver::pointer(properties->location.id, 255));
    });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute, void *) {
    return call(__func__, note_unsafe_call);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream) {
    if (fake_driver().pool_result != CUDA_SUCCESS) return fake_driver().pool_result;
    return call(__func__, [&](FakeDriver &fake) {
        note_unsafe_call(fake);
        fake.pooled_bytes += bytes;
        fake.allocations++;
        *address = reinterpret_cast<CUdeviceptr>(pool);
    });
}

CUresult cuMemFreeAsync(CUdeviceptr, CUstream) {
    const std::scoped_lock lock(fake_driver().mutex);
    note_unsafe_call(fake_driver());
    fake_driver().allocations--;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *free = *total = fake_driver().free_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t) {
    return call(__func__, [&](FakeDriver &fake) {
        note_unsafe_call(fake);
        *address = reinterpret_cast<CUdeviceptr>(FakeDriver::pointer(0, 100 + fake.plain_allocations++));
    });
}

CUresult cuEventCreate(CUevent *, unsigned) {
    return call(__func__, [](FakeDriver &) {});
}

CUresult cuEventDestroy(CUevent) {
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent, CUstream) {
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent) {
    return fake_driver().are_events_done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) {
    return call(__func__, [](FakeDriver &) {});
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *, CUgraph *,
                                const CUgraphNode **, const CUgraphEdgeData **, size_t *) {
    return call(__func__, [&](FakeDriver &) {
        if (stream != nullptr && stream->is_captured) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    });
}

CUresult cuUserObjectCreate(CUuserObject *, void *data, CUhostFn destroy, unsigned, unsigned) {
    return call(__func__, [&](FakeDriver &fake) { fake.graph_objects.emplace_back(destroy, data); });
}

CUresult cuUserObjectRelease(CUuserObject, unsigned) {
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph, CUuserObject, unsigned, unsigned) {
    return call(__func__, [](FakeDriver &) {});
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
