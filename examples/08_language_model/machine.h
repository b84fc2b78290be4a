// Memory, copies and graphs, on the GPU or the CPU.
#pragma once
#include "require.h"
#include "support.h"

#include <array>
#include <cstring>
#include <fstream>
#include <map>

using sylvite::Tensor;

constexpr int most_sequences = 1024;

inline int64_t round_up(int64_t value, int64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

/// `count` of the indices along one dimension, `step` apart.
inline Tensor slice(Tensor tensor, int dimension, int64_t first, int64_t count, int64_t step = 1) {
    const auto offset = first * tensor.strides[dimension] * static_cast<int64_t>(sylvite_type_bytes(tensor.type));
    if (tensor.data != nullptr) tensor.data = static_cast<char *>(tensor.data) + offset;
    tensor.shape[dimension] = count;
    tensor.strides[dimension] *= step;
    return tensor;
}

/// One dimension as two, of which the inner has `size` indices.
inline Tensor split(Tensor tensor, int dimension, int64_t size) {
    for (int64_t *values : {tensor.shape, tensor.strides})
        std::copy_backward(values + dimension, values + tensor.rank, values + tensor.rank + 1);
    tensor.rank++;
    tensor.shape[dimension] /= size;
    tensor.shape[dimension + 1] = size;
    tensor.strides[dimension] *= size;
    return tensor;
}

/// Until `reserve()`, it only counts the memory that is asked for. So a model is checked whole before any is loaded.
class Machine {
public:
    const bool is_gpu;
    sylvite::Options options;

    explicit Machine(bool on_gpu) : is_gpu(on_gpu) {}

    [[nodiscard]] bool only_counts() const { return !memory_; }

    /// Takes the memory that was counted, full of zeros. `limit` is the most bytes that it may.
    void reserve(double limit) {
        constexpr size_t workspace_bytes = 256 << 20, for_kernels = 256 << 20;
        const size_t bytes = std::exchange(used_, 0) + (is_gpu ? workspace_bytes : 0);
        const double available = std::min(limit, free_bytes() - for_kernels);
        require(static_cast<double>(bytes) <= available, "the weights, the cache and the activations need ",
                static_cast<double>(bytes) / 1e9, " GB, but only ", available / 1e9, " GB of the ",
                is_gpu ? "GPU" : "host",
                "'s memory may be used; try --quantize, or a smaller --batch, --chunk or --max-tokens");
        void *start = nullptr;
        if (!is_gpu) {
            memory_.reset(start = std::calloc(bytes, 1), std::free);
            return require(start != nullptr, "the host could not give ", bytes, " bytes of memory");
        }
        example::check_cuda(cudaMalloc(&start, bytes));
        memory_.reset(start, cudaFree);
        example::check_cuda(cudaStreamCreate(&stream_));
        example::check_cuda(cudaMemsetAsync(start, 0, bytes, stream_));
        for (Reading &reading : readings_) {
            example::check_cuda(
                cudaMallocHost(reinterpret_cast<void **>(&reading.pinned), most_sequences * sizeof(int)));
            example::check_cuda(cudaEventCreateWithFlags(&reading.done, cudaEventDisableTiming));
        }
        // With a workspace, a graph has no nodes that allocate.
        options.stream = stream_;
        options.workspace = allocate(SYLVITE_U8, {workspace_bytes}).data;
        options.workspace_bytes = workspace_bytes;
    }

    Tensor allocate(sylvite_type type, std::initializer_list<int64_t> shape) {
        auto bytes = static_cast<int64_t>(sylvite_type_bytes(type));
        for (const int64_t extent : shape) bytes *= extent;
        const size_t offset = std::exchange(used_, used_ + round_up(bytes, 1024));
        void *data = only_counts() ? nullptr : static_cast<char *>(memory_.get()) + offset;
        return {data, type, shape, is_gpu ? SYLVITE_DEVICE : SYLVITE_HOST};
    }

    /// Fills a vector, or a matrix with contiguous rows, from the host. `from` has no gaps, and is free again at once.
    void write(const Tensor &to, const void *from) const {
        if (only_counts()) return;
        const size_t element = sylvite_type_bytes(to.type), line = to.shape[to.rank - 1] * element;
        const size_t rows = to.rank == 1 ? 1 : to.shape[0], pitch = rows == 1 ? line : to.strides[0] * element;
        if (is_gpu && pitch == line)
            return example::check_cuda(cudaMemcpyAsync(to.data, from, rows * line, cudaMemcpyHostToDevice, stream_));
        if (is_gpu)
            return example::check_cuda(
                cudaMemcpy2DAsync(to.data, pitch, from, line, line, rows, cudaMemcpyHostToDevice, stream_));
        for (size_t row = 0; row < rows; row++)
            std::memcpy(static_cast<char *>(to.data) + row * pitch, static_cast<const char *>(from) + row * line, line);
    }

    /// Waits for all that was queued, and copies to the host.
    void read(void *to, const Tensor &from, size_t bytes) const {
        wait();
        if (is_gpu) return example::check_cuda(cudaMemcpy(to, from.data, bytes, cudaMemcpyDeviceToHost));
        std::memcpy(to, from.data, bytes);
    }

    /// Queues the copy of a vector of integers. Its result waits for nothing that is queued later. Two may be pending.
    std::function<std::vector<int>()> read_later(const Tensor &from) {
        const int *first = static_cast<const int *>(from.data), count = static_cast<int>(from.shape[0]);
        if (!is_gpu) return [values = std::vector(first, first + count)] { return values; };
        std::swap(readings_[0], readings_[1]);
        const Reading to = readings_[0];
        example::check_cuda(cudaMemcpyAsync(to.pinned, first, count * sizeof(int), cudaMemcpyDeviceToHost, stream_));
        example::check_cuda(cudaEventRecord(to.done, stream_));
        return [to, count] {
            example::check_cuda(cudaEventSynchronize(to.done));
            return std::vector(to.pinned, to.pinned + count);
        };
    }

    void wait() const {
        if (is_gpu) example::check_cuda(cudaStreamSynchronize(stream_));
    }

    /// Does `work`. On a GPU, it is captured as a graph when `key` is first seen, and only replayed from then on.
    void replay(const std::vector<int64_t> &key, const std::function<void()> &work) {
        if (!is_gpu) return work();
        cudaGraphExec_t &executable = graphs_[key];
        if (executable == nullptr) {
            cudaGraph_t graph = nullptr;
            example::check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
            work();
            example::check_cuda(cudaStreamEndCapture(stream_, &graph));
            example::check_cuda(cudaGraphInstantiate(&executable, graph));
            example::check_cuda(cudaGraphDestroy(graph));
        }
        example::check_cuda(cudaGraphLaunch(executable, stream_));
    }

private:
    struct Reading {
        int *pinned = nullptr;
        cudaEvent_t done = nullptr;
    };

    [[nodiscard]] double free_bytes() const {
        size_t free = 0, total = 0;
        if (is_gpu) {
            example::check_cuda(cudaMemGetInfo(&free, &total));
            return static_cast<double>(free);
        }
        double kilobytes = INFINITY, of_container = 0;
        std::ifstream totals("/proc/meminfo");
        for (std::string word; totals >> word;)
            if (word == "MemAvailable:") totals >> kilobytes;
        const bool is_limited = static_cast<bool>(std::ifstream("/sys/fs/cgroup/memory.max") >> of_container);
        return std::min(kilobytes * 1024, is_limited ? of_container : INFINITY);
    }

    std::shared_ptr<void> memory_;
    size_t used_ = 0;
    cudaStream_t stream_ = nullptr;
    std::array<Reading, 2> readings_;
    std::map<std::vector<int64_t>, cudaGraphExec_t> graphs_;
};
