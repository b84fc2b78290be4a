// What the runtime keeps for each of the caller's CUDA contexts.
#pragma once
#include "abi/kernel_table.h"
#include "runtime/block_cache.h"

#include <shared_mutex>
#include <unordered_map>

namespace sylvite::runtime {

/// Whether two blocks of this product's kernel, which loads by TMA, fit on one.
inline bool may_share_a_multiprocessor(const abi::KernelRecord &kernel) {
    return kernel.blocks_per_sm > 1 && kernel.contraction.tile_m > 0 && kernel.contraction.uses_tma();
}

/// A block that asks for this much shared memory leaves no room for a second.
inline int bytes_to_be_alone(const sylvite_device &device) {
    constexpr int margin = 1024;
    return device.shared_bytes / 2 + margin;
}

/// In blocks, on any whole GPU that has clusters.
constexpr int largest_portable_cluster = 8;

class Context {
public:
    /// The state of `handle`, which must be current. A context made anew at the same address has new state.
    static Context &of(CUcontext handle);

    explicit Context(CUcontext handle);

    /// Loads the kernel on its first use.
    CUfunction function(const abi::KernelRecord &kernel);
    /// Null if the device has no memory pools.
    CUmemoryPool scratch_pool() const;

    CUdevice ordinal = 0;
    Device device; // A green context has only some of its GPU's multiprocessors.
    int largest_cluster = largest_portable_cluster;
    BlockCache blocks;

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
int device_holding(const char *name, const void *data, const char *member);

} // namespace sylvite::runtime
