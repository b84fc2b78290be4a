#include "runtime/scratch.h"

#include <algorithm>
#include <utility>

namespace sylvite::runtime {
namespace {

constexpr size_t alignment = 256;

size_t aligned(size_t value) {
    return (value + alignment - 1) / alignment * alignment;
}

} // namespace

Scratch::Scratch(const sylvite_options &options, Context *context) : options_(options), context_(context) {
    const auto workspace = reinterpret_cast<uintptr_t>(options.workspace);
    workspace_used_ = aligned(workspace) - workspace;
}

Scratch::~Scratch() {
    if (pooled_.empty() && blocks_.empty()) return;
    const OutsideCapture outside_capture;
    for (const CUdeviceptr address : pooled_) driver().cuMemFreeAsync(address, stream());
    for (BlockCache::Block *block : blocks_) context_->blocks.give_back(*block);
}

CUdeviceptr Scratch::take(size_t bytes) {
    bytes = aligned(std::max<size_t>(bytes, 1));
    taken_bytes_ += bytes;
    if (context_ == nullptr) return taken_bytes_;
    if (workspace_used_ + bytes <= options_.workspace_bytes)
        return reinterpret_cast<CUdeviceptr>(options_.workspace) +
               std::exchange(workspace_used_, workspace_used_ + bytes);
    const OutsideCapture outside_capture;
    return options_.allocate != nullptr ? from_caller(bytes) : from_context(bytes);
}

size_t Scratch::workspace_bytes() const {
    return taken_bytes_ > 0 ? taken_bytes_ + alignment : 0;
}

CUdeviceptr Scratch::from_caller(size_t bytes) const {
    const void *memory = options_.allocate(bytes + alignment, options_.allocate_data);
    if (memory == nullptr)
        fail(SYLVITE_OUT_OF_MEMORY, "options.allocate gave NULL, when asked for ", bytes + alignment, " bytes");
    const int ordinal = device_holding("what options.allocate gave", memory, "");
    require(ordinal < 0 || ordinal == context_->ordinal, "options.allocate gave memory on device ", ordinal,
            ", but the call is on device ", context_->ordinal);
    return aligned(reinterpret_cast<CUdeviceptr>(memory));
}

CUdeviceptr Scratch::from_context(size_t bytes) {
    if (const CUmemoryPool pool = context_->scratch_pool()) {
        pooled_.reserve(pooled_.size() + 1);
        CUdeviceptr address = 0;
        const CUresult result = driver().cuMemAllocFromPoolAsync(&address, bytes, pool, stream());
        if (result != CUDA_ERROR_NOT_SUPPORTED) {
            check_driver(result, "cuMemAllocFromPoolAsync");
            return pooled_.emplace_back(address);
        }
    }
    blocks_.reserve(blocks_.size() + 1);
    return blocks_.emplace_back(&context_->blocks.take(bytes, stream()))->address;
}

} // namespace sylvite::runtime
