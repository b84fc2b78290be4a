// What the runtime keeps for each of the caller's CUDA contexts.
#pragma once
#include "abi/kernel_table.h"
#include "runtime/driver.h"

#include <shared_mutex>
#include <unordered_map>

namespace sylvite::runtime {

class Context {
public:
    /// The state of `handle`, which must be current. A context made anew at the same address has new state.
    static Context &of(CUcontext handle);

    explicit Context(CUdevice handle);

    /// Loads the kernel on its first use.
    CUfunction function(const abi::KernelRecord &kernel);
    CUmemoryPool scratch_pool() const;

    const CUdevice ordinal;
    const Device device;

private:
    std::shared_mutex mutex_;
    std::unordered_map<const abi::KernelRecord *, CUfunction> functions_;
};

/// Makes the stream's context current, for as long as it lives. With a default stream that is the current context,
/// or failing that the primary context of the device that `fallback_ordinal` gives.
class ContextScope {
public:
    ContextScope(CUstream stream, int fallback_ordinal);
    explicit ContextScope(CUcontext handle);
    ContextScope(const ContextScope &) = delete;
    ContextScope &operator=(const ContextScope &) = delete;
    ~ContextScope();

    [[nodiscard]] Context &context() const { return Context::of(handle_); }

private:
    void release_primary() const;

    CUcontext handle_ = nullptr;
    bool pushed_ = false;
    int retained_ordinal_ = -1;
};

/// The ordinal of the device that holds `data`, or -1 for managed memory. Refuses host memory.
int device_holding(const char *name, const void *data);

} // namespace sylvite::runtime
