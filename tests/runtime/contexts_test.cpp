// Calls in contexts that have less than a whole GPU's means, and beside another thread's capture.
#include "runtime/driver.h"
#include "tests/runtime/support.h"

#include <dlfcn.h>
#include <thread>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// Its odd k needs scratch memory.
class UnalignedProduct {
public:
    void enqueue(void *stream) const {
        Options options;
        options.stream = stream;
        matmul(a_.tensor(), a_.tensor().transposed(), out_.tensor(), options);
    }
    /// Poisons the output again, for the next call.
    [[nodiscard]] std::string take_fault() {
        const std::string fault = out_.mismatch(Values(side * side, k));
        out_.fill(Values(side * side, NAN));
        return fault;
    }

private:
    static constexpr int64_t side = 100, k = 1001;
    Array a_ = constant(SYLVITE_BF16, {side, k}, SYLVITE_DEVICE, 1), out_{SYLVITE_F32, {side, side}, SYLVITE_DEVICE};
};

TEST_CASE("a call may allocate scratch memory while another thread captures a graph", "[gpu]") {
    need_gpu();
    UnalignedProduct captured, eager;
    const Stream capturing, other;
    std::string failure;
    const Graph graph(capturing, [&] {
        captured.enqueue(capturing.handle);
        std::jthread([&] {
            try {
                eager.enqueue(other.handle);
            } catch (const Error &error) {
                failure = error.what();
            }
        }).join();
    });
    graph.replay();
    CHECK_THAT(failure + captured.take_fault() + eager.take_fault(), Equals(""));
}

TEST_CASE("with no memory pools, calls and graphs get scratch memory all the same", "[gpu]") {
    need_gpu();
    const std::unique_ptr<runtime::Driver, void (*)(runtime::Driver *)> real(new runtime::Driver(runtime::driver()),
                                                                             [](runtime::Driver *saved) {
                                                                                 runtime::driver() = *saved;
                                                                                 delete saved;
                                                                             });
    runtime::driver().cuMemAllocFromPoolAsync = [](CUdeviceptr *, size_t, CUmemoryPool, CUstream) {
        return CUDA_ERROR_NOT_SUPPORTED;
    };
    static int allocations = 0;
    static const auto allocate = real->cuMemAlloc;
    runtime::driver().cuMemAlloc = [](CUdeviceptr *address, size_t bytes) {
        allocations++;
        return allocate(address, bytes);
    };

    UnalignedProduct first, second;
    const Stream one, another;
    // The driver takes its time to say that a graph is gone, the more so on a busy machine.
    int rounds = 0;
    for (; rounds < 20 || (allocations >= rounds && rounds < 500); rounds++) {
        const Graph graph(one, [&] {
            first.enqueue(one.handle);
            first.enqueue(one.handle);
        });
        for (int i = 0; i < 10; i++) {
            graph.replay();
            second.enqueue(another.handle);
        }
        CHECK_THAT(first.take_fault() + second.take_fault(), Equals(""));
    }
    CHECK(allocations >= 2);
    CHECK(allocations < rounds);
}

#define DRIVER(function, ...)                                                                                          \
    REQUIRE(reinterpret_cast<decltype(&function)>(dlsym(library, #function))(__VA_ARGS__) == CUDA_SUCCESS)

TEST_CASE("a green context runs what needs large clusters on a whole GPU", "[gpu]") {
    need_gpu();
    if (usable_gpu()->sm < 90) SKIP("it needs clusters");
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    constexpr int64_t width = 131072;
    const Array x = constant(SYLVITE_BF16, {8, width}, SYLVITE_DEVICE, 1);
    UnalignedProduct product;
    for (const auto &[multiprocessors, flags] : {std::pair(2U, 1U), {40U, 1U}, {16U, 0U}}) {
        CAPTURE(multiprocessors);
        CUdevResource whole{}, share{};
        unsigned groups = 1;
        CUdevResourceDesc description = nullptr;
        CUgreenCtx context = nullptr;
        CUstream stream = nullptr;
        DRIVER(cuDeviceGetDevResource, 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
        // The flag lets it take multiprocessors that share no cluster.
        DRIVER(cuDevSmResourceSplitByCount, &share, &groups, &whole, nullptr, flags, multiprocessors);
        DRIVER(cuDevResourceGenerateDesc, &description, &share, 1);
        DRIVER(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
        DRIVER(cuGreenCtxStreamCreate, &stream, context, CU_STREAM_NON_BLOCKING, 0);

        Options options;
        options.stream = stream;
        for (const bool is_invariant : {false, true}) {
            options.batch_invariant = is_invariant;
            Array rows(SYLVITE_BF16, {8, width}, SYLVITE_DEVICE), sums(SYLVITE_F32, {8, 8}, SYLVITE_DEVICE);
            softmax(x.tensor(), -1, rows.tensor(), options);
            matmul(x.tensor(), x.tensor().transposed(), sums.tensor(), options);
            product.enqueue(stream);
            check_cuda(cudaStreamSynchronize(stream));
            CHECK_THAT(rows.mismatch(Values(rows.size(), 1.0 / width)) + sums.mismatch(Values(64, width)) +
                           product.take_fault(),
                       Equals(""));
        }
        check_cuda(cudaStreamDestroy(stream));
        DRIVER(cuGreenCtxDestroy, context);
    }
}

} // namespace
} // namespace sylvite::oracle
