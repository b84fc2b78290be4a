#include "tools/check/testbed.h"

#include <algorithm>

namespace sylvite::oracle {

Tensor Testbed::add(sylvite_type type, const std::vector<int64_t> &shape, const Layout &layout) {
    Entry &entry = entries_.emplace_back(Entry{Array(type, shape, SYLVITE_HOST, layout), nullptr, nullptr});
    Tensor tensor = entry.array.tensor();
    tensor.memory = memory_;
    if (memory_ == SYLVITE_DEVICE && tensor.data != nullptr) {
        const std::span<char> bytes = entry.array.bytes();
        blocks_.resize(std::max(blocks_.size(), entries_.size()));
        Block &block = blocks_[entries_.size() - 1];
        if (block.bytes < bytes.size()) {
            const size_t grown = std::max(bytes.size(), 2 * block.bytes);
            block = {allocate_on_device(grown), grown};
        }
        entry.on_device = block.memory.get();
        tensor.data = entry.on_device + (static_cast<char *>(tensor.data) - bytes.data());
    }
    entry.data = tensor.data;
    return tensor;
}

Testbed::Entry &Testbed::entry_for(const Tensor &tensor) {
    const auto found = std::ranges::find(entries_, tensor.data, &Entry::data);
    if (found == entries_.end()) throw std::logic_error("the tensor is not on this testbed");
    return *found;
}

void Testbed::upload(void *stream) {
    stream_ = static_cast<cudaStream_t>(stream);
    for (Entry &entry : entries_) {
        const std::span<char> bytes = entry.array.bytes();
        if (entry.on_device != nullptr)
            check_cuda(cudaMemcpyAsync(entry.on_device, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream_));
    }
}

std::string Testbed::mismatch(const char *name, const Tensor &tensor, const std::vector<double> &expected,
                              const std::vector<double> &slack) {
    if (tensor.data == nullptr) return "";
    Entry &entry = entry_for(tensor);
    if (entry.on_device != nullptr) {
        const std::span<char> bytes = entry.array.bytes();
        check_cuda(cudaMemcpyAsync(bytes.data(), entry.on_device, bytes.size(), cudaMemcpyDeviceToHost, stream_));
        check_cuda(cudaStreamSynchronize(stream_));
    }
    const std::string wrong = entry.array.mismatch(expected, slack);
    return wrong.empty() ? "" : std::string(name) + " " + wrong + "; ";
}

} // namespace sylvite::oracle
