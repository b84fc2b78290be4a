#include "runtime/context.h"

#include "planning/families.h"

#include <algorithm>
#include <array>
#include <memory>
#include <mutex>
#include <utility>

namespace sylvite::runtime {
namespace {

int attribute_of(CUdevice handle, CUdevice_attribute which) {
    int value = 0;
    SYLVITE_DRIVER(cuDeviceGetAttribute, &value, which, handle);
    return value;
}

Device describe(CUdevice handle) {
    const auto attribute = [&](CUdevice_attribute which) { return attribute_of(handle, which); };
    Device device;
    device.sm = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    device.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    device.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    SYLVITE_DRIVER(cuDeviceGetName, device.name, sizeof(device.name) - 1, handle);
    return device;
}

/// On a full GPU, a failure to load is put down to that, whatever the driver calls it.
void check_loading(CUresult result, const char *function, const abi::KernelRecord &kernel) {
    constexpr size_t ample_bytes = size_t{32} << 20;
    if (result == CUDA_SUCCESS) return;
    if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
        fail(SYLVITE_UNSUPPORTED, "the NVIDIA driver supports CUDA ", cuda_version_name(driver().version),
             ", but this GPU needs it to compile PTX from CUDA ", cuda_version_name(CUDA_VERSION),
             "; update the driver, or add this GPU to SYLVITE_SMS");
    size_t free_bytes = ample_bytes, total_bytes = 0;
    driver().cuMemGetInfo(&free_bytes, &total_bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY || free_bytes < ample_bytes)
        fail(SYLVITE_OUT_OF_MEMORY, "the GPU is out of memory, so ", function, " can't load the kernel ",
             kernel.symbol);
    fail_driver_call(result, function);
}

/// Of a multiprocessor's shared memory. A streamed kernel leaves the rest to the cache, where its loads wait.
int shared_percentage(const abi::KernelRecord &kernel, const Device &device) {
    constexpr int reserved = planning::reserved_shared_bytes;
    if (!kernel.contraction.is_streamed()) return 100;
    return std::min(
        1 + 100 * kernel.blocks_per_sm * (kernel.shared_bytes + reserved) / (device.shared_bytes + reserved), 100);
}

/// Never destroyed, since other threads may still be calling at exit.
struct Registry {
    std::mutex mutex;
    std::unordered_map<unsigned long long, std::unique_ptr<Context>> contexts;
    std::unordered_map<CUdevice, CUmemoryPool> pools;

    static Registry &get() {
        static auto *registry = new Registry;
        return *registry;
    }
};

} // namespace

Context::Context(CUcontext handle) {
    SYLVITE_DRIVER(cuCtxGetDevice, &ordinal);
    device = describe(ordinal);
    CUdevResource share{};
    const CUresult result = driver().cuCtxGetDevResource(handle, &share, CU_DEV_RESOURCE_TYPE_SM);
    if (result == CUDA_ERROR_NOT_SUPPORTED) return;
    check_driver(result, "cuCtxGetDevResource");
    if (share.sm.smCount == 0 || std::cmp_greater_equal(share.sm.smCount, device.multiprocessors)) return;
    device.multiprocessors = static_cast<int>(share.sm.smCount);
    largest_cluster = std::clamp(static_cast<int>(share.sm.smCoscheduledAlignment), 2, largest_portable_cluster);
}

Context &Context::of(CUcontext handle) {
    thread_local std::pair<unsigned long long, Context *> last{0, nullptr};
    unsigned long long id = 0;
    SYLVITE_DRIVER(cuCtxGetId, handle, &id);
    if (last.second == nullptr || last.first != id) {
        const std::scoped_lock lock(Registry::get().mutex);
        std::unique_ptr<Context> &context = Registry::get().contexts[id];
        if (!context) context = std::make_unique<Context>(handle);
        last = {id, context.get()};
    }
    return *last.second;
}

CUfunction Context::function(const abi::KernelRecord &kernel) {
    {
        const std::shared_lock lock(mutex_);
        if (const auto found = functions_.find(&kernel); found != functions_.end()) return found->second;
    }
    // Loading can take long, so it holds no lock. If two threads race, the loser unloads its copy.
    const OutsideCapture outside_capture;
    CUmodule loaded = nullptr;
    check_loading(driver().cuModuleLoadData(&loaded, kernel.code()), "cuModuleLoadData", kernel);
    std::unique_ptr<CUmod_st, decltype(Driver::cuModuleUnload)> module(loaded, driver().cuModuleUnload);
    CUfunction function = nullptr;
    check_loading(driver().cuModuleGetFunction(&function, loaded, kernel.symbol), "cuModuleGetFunction", kernel);
    int shared_bytes = kernel.shared_bytes >= 0 ? kernel.shared_bytes : device.shared_bytes;
    if (may_share_a_multiprocessor(kernel)) shared_bytes = std::max(shared_bytes, bytes_to_be_alone(device));
    const auto set = [&](CUfunction_attribute which, int value) {
        check_loading(driver().cuFuncSetAttribute(function, which, value), "cuFuncSetAttribute", kernel);
    };
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
    // A launch that needs less must not make a multiprocessor drain, to split its memory otherwise.
    if (kernel.contraction.max_splits > 1)
        set(CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, shared_percentage(kernel, device));

    const std::scoped_lock lock(mutex_);
    const auto [entry, is_first] = functions_.emplace(&kernel, function);
    if (is_first) std::ignore = module.release();
    return entry->second;
}

CUmemoryPool Context::scratch_pool() const {
    const std::scoped_lock lock(Registry::get().mutex);
    CUmemoryPool &pool = Registry::get().pools[ordinal];
    if (pool != nullptr || attribute_of(ordinal, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) == 0) return pool;

    // A pool of our own, so that the application's settings stay as they are.
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
    const CUresult result = driver().cuMemPoolCreate(&pool, &properties);
    if (result == CUDA_ERROR_NOT_SUPPORTED) return nullptr;
    check_driver(result, "cuMemPoolCreate");
    cuuint64_t kept_bytes = cuuint64_t{256} << 20;
    SYLVITE_DRIVER(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
    return pool;
}

ContextScope::ContextScope(CUstream stream, int fallback_ordinal) {
    CUcontext current = nullptr;
    SYLVITE_DRIVER(cuCtxGetCurrent, &current);
    if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
        SYLVITE_DRIVER(cuStreamGetCtx, stream, &handle_);
    } else if (current != nullptr) {
        handle_ = current;
    } else {
        SYLVITE_DRIVER(cuDevicePrimaryCtxRetain, &handle_, fallback_ordinal);
        retained_ordinal_ = fallback_ordinal;
    }
    if (handle_ == current) return;
    const CUresult result = driver().cuCtxPushCurrent(handle_);
    if (result != CUDA_SUCCESS) release_primary();
    check_driver(result, "cuCtxPushCurrent");
    pushed_ = true;
}

ContextScope::ContextScope(CUcontext handle) : handle_(handle), pushed_(true) {
    SYLVITE_DRIVER(cuCtxPushCurrent, handle);
}

ContextScope::~ContextScope() {
    if (pushed_) driver().cuCtxPopCurrent(&handle_);
    release_primary();
}

void ContextScope::release_primary() const {
    if (retained_ordinal_ >= 0) driver().cuDevicePrimaryCtxRelease(retained_ordinal_);
}

int device_holding(const char *name, const void *data, const char *member) {
    unsigned kind = 0, managed = 0;
    int ordinal = -1;
    std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                             CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void *, attributes.size()> values = {&kind, &managed, &ordinal};
    SYLVITE_DRIVER(cuPointerGetAttributes, attributes.size(), attributes.data(), values.data(),
                   reinterpret_cast<CUdeviceptr>(data));
    require(kind == CU_MEMORYTYPE_DEVICE || managed != 0, name, member, " is ", data, ", which is not device memory",
            *member != 0 ? "; copy it to the GPU, or set memory to SYLVITE_HOST" : "");
    return managed != 0 ? -1 : ordinal;
}

} // namespace sylvite::runtime

sylvite_status sylvite_get_device(int32_t ordinal, sylvite_device *device) {
    using namespace sylvite::runtime; // NOLINT(google-build-using-namespace)
    return guarded(__func__, [&] {
        checked_struct("device", device);
        CUdevice handle = 0;
        const CUresult result = driver().cuDeviceGet(&handle, ordinal);
        if (result == CUDA_ERROR_INVALID_DEVICE)
            fail(SYLVITE_NO_DEVICE, "ordinal is ", ordinal, ", and there is no such GPU");
        check_driver(result, "cuDeviceGet");
        *device = describe(handle);
    });
}
