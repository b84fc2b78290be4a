#include "tools/bench/timer.h"

#include <algorithm>
#include <chrono>
#include <numeric>
#include <random>

namespace sylvite::bench {
namespace {

using oracle::check_cuda;

class Event {
public:
    explicit Event(const oracle::Stream &stream) {
        cudaEvent_t event = nullptr;
        check_cuda(cudaEventCreate(&event));
        handle_.reset(event, cudaEventDestroy);
        check_cuda(cudaEventRecord(event, stream.handle));
    }

    [[nodiscard]] double microseconds_since(const Event &start) const {
        float milliseconds = 0;
        check_cuda(cudaEventSynchronize(handle_.get()));
        check_cuda(cudaEventElapsedTime(&milliseconds, start.handle_.get(), handle_.get()));
        return 1000.0 * milliseconds;
    }

private:
    std::shared_ptr<CUevent_st> handle_;
};

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

} // namespace

double Timer::rough_microseconds(const Work &work) const {
    work(0);
    const Event start(stream_);
    work(1 % sets_);
    return Event(stream_).microseconds_since(start);
}

std::vector<double> Timer::compare(const std::vector<Work> &sides, int rounds, double replay_microseconds) const {
    double quickest = 1e30;
    for (const Work &work : sides) quickest = std::min(quickest, rough_microseconds(work));
    const int calls =
        sets_ * std::clamp(static_cast<int>(replay_microseconds / quickest / sets_), 1, std::max(256 / sets_, 1));
    std::vector<oracle::Graph> graphs;
    graphs.reserve(sides.size());
    for (const Work &work : sides) {
        graphs.emplace_back(stream_, [&] {
            for (int call = 0; call < calls; call++) work(call % sets_);
        });
    }
    for (const oracle::Graph &graph : graphs) graph.replay();

    // Everything is queued before anything is read, so that the GPU never idles.
    std::vector<Event> marks{Event(stream_)};
    std::vector<size_t> order;
    std::vector<size_t> turns(sides.size());
    std::iota(turns.begin(), turns.end(), 0);
    std::minstd_rand random;
    for (int round = 0; round < rounds; round++) {
        // The clock drifts with the load, so no side may keep its neighbours.
        if (round % 2 == 1 || sides.size() == 2) {
            std::ranges::reverse(turns);
        } else {
            std::ranges::shuffle(turns, random);
        }
        for (const size_t side : turns) {
            graphs[order.emplace_back(side)].replay();
            marks.emplace_back(stream_);
        }
    }
    std::vector<std::vector<double>> samples(sides.size());
    for (size_t i = 0; i < order.size(); i++)
        samples[order[i]].push_back(marks[i + 1].microseconds_since(marks[i]) / calls);
    std::vector<double> medians(sides.size());
    std::ranges::transform(samples, medians.begin(), median);
    return medians;
}

double Timer::eager_microseconds(const Work &work) const {
    constexpr int calls = 16;
    work(0);
    const Event start(stream_);
    for (int call = 1; call <= calls; call++) work(call % sets_);
    return Event(stream_).microseconds_since(start) / calls;
}

double Timer::host_microseconds(const Work &work) const {
    constexpr int calls = 100, rounds = 21;
    std::vector<double> samples;
    for (int round = 0; round < rounds; round++) {
        stream_.wait();
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < calls; call++) work(call % sets_);
        samples.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() /
                          calls);
    }
    stream_.wait();
    return median(samples);
}

bool gpu_still_works() {
    return cudaDeviceSynchronize() == cudaSuccess;
}

} // namespace sylvite::bench
