// Rotating sets of random inputs for one row operation, and the check of its result.
#pragma once
#include "tools/bench/workload.h"
#include "tools/check/rows.h"

namespace sylvite::bench {

class RowWorkload {
public:
    RowWorkload(const oracle::RowCase &row_case, Arena &arena, const oracle::Stream &stream);

    [[nodiscard]] Work ours(const Setting &setting) const;
    /// A device-to-device copy that moves as many bytes.
    [[nodiscard]] Work copy() const;
    [[nodiscard]] Choice choice(const Setting &setting) const;
    /// Poisons the first set's output, runs `work` on that set, and checks its last lines element by element.
    [[nodiscard]] Accuracy check(const Work &work) const;

    [[nodiscard]] Timer timer() const { return {stream_, static_cast<int>(sets_.size())}; }

    /// Each input and output once, and the input twice if the operation must read it twice.
    double bytes = 0;

private:
    const oracle::RowCase case_;
    const oracle::Stream &stream_;
    Arena &arena_;
    std::vector<oracle::RowTensors> sets_;
    std::vector<std::pair<void *, void *>> copies_;
};

} // namespace sylvite::bench
