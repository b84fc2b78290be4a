#include "runtime/block_cache.h"

#include <algorithm>
#include <bit>

namespace sylvite::runtime {
namespace {

constexpr size_t least_block_bytes = size_t{2} << 20;

void lend_to_graph(BlockCache::Block &block, CUgraph graph) {
    const CUhostFn release = [](void *lent) { static_cast<BlockCache::Block *>(lent)->is_in_graph = false; };
    CUuserObject loan = nullptr;
    SYLVITE_DRIVER(cuUserObjectCreate, &loan, &block, release, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    block.is_in_graph = true;
    const CUresult result = driver().cuGraphRetainUserObject(graph, loan, 1, CU_GRAPH_USER_OBJECT_MOVE);
    if (result != CUDA_SUCCESS) driver().cuUserObjectRelease(loan, 1);
    check_driver(result, "cuGraphRetainUserObject");
}

} // namespace

BlockCache::Block &BlockCache::take(size_t bytes, CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t capture = 0;
    CUgraph graph = nullptr;
    SYLVITE_DRIVER(cuStreamGetCaptureInfo, stream, &status, &capture, &graph, nullptr, nullptr, nullptr);
    const bool is_captured = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    bytes = std::bit_ceil(std::max(bytes, least_block_bytes));

    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(blocks_, [&](const Block &block) {
        if (block.is_taken || block.bytes != bytes) return false;
        if (block.is_in_graph) return is_captured && block.capture == capture && block.stream == stream;
        return (!is_captured && block.stream == stream) || driver().cuEventQuery(block.last_use) == CUDA_SUCCESS;
    });
    Block &block = found != blocks_.end() ? *found : add(bytes);
    if (!is_captured) {
        // One handle may stand for several streams, as the per-thread one does.
        SYLVITE_DRIVER(cuStreamWaitEvent, stream, block.last_use, 0);
    } else if (!block.is_in_graph) {
        lend_to_graph(block, graph);
    }
    block.is_taken = true;
    block.stream = stream;
    block.capture = capture;
    return block;
}

void BlockCache::give_back(Block &block) noexcept {
    const std::scoped_lock lock(mutex_);
    // If the end of its use can't be marked, it is never used again.
    block.is_taken = !block.is_in_graph && driver().cuEventRecord(block.last_use, block.stream) != CUDA_SUCCESS;
}

BlockCache::Block &BlockCache::add(size_t bytes) {
    std::list<Block> added(1);
    Block &block = added.front();
    block.bytes = bytes;
    SYLVITE_DRIVER(cuEventCreate, &block.last_use, CU_EVENT_DISABLE_TIMING);
    const CUresult result = driver().cuMemAlloc(&block.address, bytes);
    if (result != CUDA_SUCCESS) driver().cuEventDestroy(block.last_use);
    check_driver(result, "cuMemAlloc");
    blocks_.splice(blocks_.end(), added);
    return block;
}

} // namespace sylvite::runtime
