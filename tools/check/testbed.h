// The tensors of one call after another. Processes that share a GPU take turns to allocate on it and to wait for it,
// so this keeps its device memory from call to call, and waits only for results.
#pragma once
#include "tools/check/array.h"

#include <deque>

namespace sylvite::oracle {

class Testbed {
public:
    explicit Testbed(sylvite_memory memory) : memory_(memory) {}

    /// Forgets the last call's tensors.
    void clear() { entries_.clear(); }

    /// A tensor with poison in and around it, as an Array has.
    Tensor add(sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout);

    /// Its elements in host memory. It must have some.
    Array &on_host(const Tensor &tensor) { return entry_for(tensor).array; }

    /// Sends every tensor to the device, if that is where the call runs, ahead of the call on its stream.
    void upload(void *stream);

    /// As Array::mismatch, after the call. An empty tensor has none.
    std::string mismatch(const char *name, const Tensor &tensor, const std::vector<double> &expected,
                         const std::vector<double> &slack = {});

private:
    struct Entry {
        Array array;
        char *on_device;  // Of the array's bytes.
        const void *data; // Of the tensor that was handed out.
    };
    struct Block {
        DeviceMemory memory;
        size_t bytes = 0;
    };

    Entry &entry_for(const Tensor &tensor);

    sylvite_memory memory_;
    cudaStream_t stream_ = nullptr;
    std::deque<Entry> entries_;
    std::vector<Block> blocks_; // One for each entry, so that compute-sanitizer can tell them apart.
};

} // namespace sylvite::oracle
