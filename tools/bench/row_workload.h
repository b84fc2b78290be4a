// A workload whose peer is a copy.
#pragma once
#include "tools/bench/workload.h"

namespace sylvite::bench {

class RowWorkload : public Workload {
public:
    RowWorkload(const oracle::AnyCall &call, Arena &arena, const oracle::Stream &stream)
        : Workload(call, arena, stream) {
        const auto half = static_cast<int64_t>(bytes / 2);
        for (size_t i = 0; i < sets.size(); i++)
            copies_.emplace_back(arena.take(SYLVITE_E4M3, half, Fill::normal),
                                 arena.take(SYLVITE_E4M3, half, Fill::nothing));
    }

    /// A device-to-device copy that moves as many bytes.
    [[nodiscard]] Work copy() const {
        return [this](int set) {
            oracle::check_cuda(cudaMemcpyAsync(copies_[set].second, copies_[set].first, static_cast<size_t>(bytes / 2),
                                               cudaMemcpyDeviceToDevice, stream.handle));
        };
    }

private:
    std::vector<std::pair<void *, void *>> copies_;
};

} // namespace sylvite::bench
