// Scratch memory for a context that has no memory pools, such as a virtual GPU's.
#pragma once
#include "runtime/driver.h"

#include <atomic>
#include <list>
#include <mutex>

namespace sylvite::runtime {

/// Blocks are kept for as long as their context, since freeing one would wait for the GPU.
class BlockCache {
public:
    struct Block {
        CUdeviceptr address = 0;
        size_t bytes = 0;
        bool is_taken = false;
        CUstream stream = nullptr; // That of the last call to take it.
        CUevent last_use = nullptr;
        cuuint64_t capture = 0;                // The capture that the last call was part of.
        std::atomic<bool> is_in_graph = false; // Until that graph, and every launch of it, is gone.
    };

    /// For work that is put on `stream` before the block is given back.
    Block &take(size_t bytes, CUstream stream);
    void give_back(Block &block) noexcept;

private:
    Block &add(size_t bytes);

    std::mutex mutex_;
    std::list<Block> blocks_;
};

} // namespace sylvite::runtime
