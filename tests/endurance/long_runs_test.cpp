#include "tests/runtime/support.h"

#include <future>
#include <malloc.h>
#include <thread>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// Each round's calls read one another's results, so one that goes wrong shows at the end.
class Counter {
public:
    static constexpr int calls_per_round = 4;

    Counter(int64_t rows, int64_t k)
        : k_(k), ones_(constant(SYLVITE_BF16, {rows, k}, SYLVITE_DEVICE, 1)),
          weight_(constant(SYLVITE_BF16, {n, k}, SYLVITE_DEVICE, 0)), first_(SYLVITE_BF16, {rows}, SYLVITE_DEVICE),
          copy_(SYLVITE_BF16, {rows, k}, SYLVITE_DEVICE, {.align = 1}),
          count_(constant(SYLVITE_F32, {rows, n}, SYLVITE_DEVICE, 0)) {
        weight_.fill([&](int64_t i) { return i % k == k - 1 ? 1 : 0; });
        options_.stream = stream_.handle;
        check_cuda(cudaDeviceSynchronize());
    }

    void run(int rounds) {
        for (int round = 0; round < rounds; round++, rounds_++) {
            rms_norm(ones_.tensor(), 0, copy_.tensor(), {}, options_);
            linear(copy_.tensor(), weight_.tensor(), {}, SYLVITE_IDENTITY, count_.tensor(), count_.tensor(), options_);
            reduce(copy_.tensor(), SYLVITE_MEAN, 1, first_.tensor(), options_);
            softmax(copy_.tensor(), 1, copy_.tensor(), options_);
        }
        stream_.wait();
    }

    std::string mismatch() {
        return count_.mismatch(Values(count_.size(), rounds_)) + first_.mismatch(Values(first_.size(), 1)) +
               copy_.mismatch(Values(copy_.size(), 1.0 / static_cast<double>(k_)), Values(copy_.size(), 1e-9));
    }

private:
    static constexpr int64_t n = 64;
    int64_t k_;
    Array ones_, weight_, first_, copy_, count_;
    Stream stream_;
    Options options_;
    int rounds_ = 0;
};

std::pair<int64_t, int64_t> host_and_device_bytes() {
    size_t free = 0, total = 0;
    check_cuda(cudaMemGetInfo(&free, &total));
    return {mallinfo2().uordblks + mallinfo2().hblkhd, total - free};
}

TEST_CASE("eight threads share the card with other work for a million calls, and memory does not grow",
          "[gpu][alone][long]") {
    need_gpu();
    constexpr int threads = 8, rounds = 1000000 / threads / Counter::calls_per_round;
    std::vector<std::unique_ptr<Counter>> counters;
    counters.reserve(threads);
    // An odd k needs scratch memory, and a long one is split.
    for (int i = 0; i < threads; i++)
        counters.push_back(std::make_unique<Counter>(1 + 20 * i, i % 2 == 0 ? 4096 : 129 + 2 * i));

    const std::jthread other_work([](const std::stop_token &stop) {
        constexpr size_t bytes = size_t{64} << 20;
        const Stream stream;
        for (const DeviceMemory memory = allocate_on_device(bytes); !stop.stop_requested(); stream.wait())
            check_cuda(cudaMemsetAsync(memory.get(), 0, bytes, stream.handle));
    });
    const auto run_all = [&](int count) {
        std::vector<std::future<void>> runs;
        runs.reserve(threads);
        for (const auto &counter : counters)
            runs.push_back(std::async(std::launch::async, &Counter::run, counter.get(), count));
        for (std::future<void> &run : runs) run.get();
    };
    run_all(rounds / 20);
    const auto [host, device] = host_and_device_bytes();
    run_all(rounds);
    const auto [later_host, later_device] = host_and_device_bytes();
    std::printf("Growth in bytes: host %ld, device %ld\n", later_host - host, later_device - device);
    CHECK(later_host - host < 1000000); // Less than a byte for each call. The driver's queues vary a little.
    CHECK(later_device <= device);
    for (const auto &counter : counters) CHECK_THAT(counter->mismatch(), Equals(""));
}

TEST_CASE("a context that is destroyed and made again works", "[gpu][reset]") {
    need_gpu();
    for (int life = 0; life < 3; life++) {
        {
            Counter counter(40, 129);
            counter.run(3);
            CHECK_THAT(counter.mismatch(), Equals(""));
        }
        check_cuda(cudaDeviceReset());
    }
}

} // namespace
} // namespace sylvite::oracle
