// Times CUDA-graph replays of calls that rotate through sets of inputs.
#pragma once
#include "tools/check/gpu.h"

#include <functional>
#include <vector>

namespace sylvite::bench {

/// Enqueues one call, on the inputs of this set.
using Work = std::function<void(int set)>;

class Timer {
public:
    Timer(const oracle::Stream &stream, int sets) : stream_(stream), sets_(sets) {}

    /// One call outside a graph, after a first that loads it.
    [[nodiscard]] double rough_microseconds(const Work &work) const;

    /// Each side's median time for a call. The sides alternate, in an order that reverses each round, since the
    /// card's clock drifts as it warms.
    [[nodiscard]] std::vector<double> compare(const std::vector<Work> &sides, int rounds,
                                              double replay_microseconds) const;

    /// Like `compare`, but for one side and with no graph. It suits calls that take long.
    [[nodiscard]] double eager_microseconds(const Work &work) const;

    /// The host's time for a call, with the GPU's queue never full.
    [[nodiscard]] double host_microseconds(const Work &work) const;

private:
    const oracle::Stream &stream_;
    int sets_;
};

/// After a kernel's fault, every call in the process fails.
bool gpu_still_works();

} // namespace sylvite::bench
