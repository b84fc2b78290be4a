// The GPU as an application uses it, through the CUDA runtime.
#pragma once
#include "planning/families.h"

#include <sylvite/runtime.hpp>

#include <cuda_runtime_api.h>

#include <memory>

namespace sylvite::oracle {

inline void check_cuda(cudaError_t error) {
    if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

/// Device 0, if Sylvite can run on it.
inline std::optional<Device> usable_gpu() {
    Device device;
    return sylvite_get_device(0, &device) == SYLVITE_OK && device.sm >= planning::oldest_sm() ? std::optional(device)
                                                                                              : std::nullopt;
}

using DeviceMemory = std::shared_ptr<char>;

inline DeviceMemory allocate_on_device(size_t bytes) {
    void *memory = nullptr;
    check_cuda(cudaMalloc(&memory, bytes));
    return {static_cast<char *>(memory), cudaFree};
}

class Stream {
public:
    Stream() { check_cuda(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking)); }
    Stream(const Stream &) = delete;
    Stream &operator=(const Stream &) = delete;
    ~Stream() { cudaStreamDestroy(handle); }

    void wait() const { check_cuda(cudaStreamSynchronize(handle)); }

    cudaStream_t handle = nullptr;
};

/// What `enqueue` puts on the stream, captured in the strictest mode.
class Graph {
public:
    template <class Enqueue>
    Graph(const Stream &stream, const Enqueue &enqueue) : stream_(stream.handle) {
        cudaGraph_t graph = nullptr;
        check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
        try {
            enqueue();
        } catch (...) {
            if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
            throw;
        }
        check_cuda(cudaStreamEndCapture(stream_, &graph));
        cudaGraphExec_t executable = nullptr;
        const cudaError_t error = cudaGraphInstantiate(&executable, graph);
        cudaGraphDestroy(graph);
        check_cuda(error);
        executable_.reset(executable, cudaGraphExecDestroy);
    }

    void replay() const { check_cuda(cudaGraphLaunch(executable_.get(), stream_)); }

private:
    cudaStream_t stream_;
    std::shared_ptr<CUgraphExec_st> executable_;
};

} // namespace sylvite::oracle
