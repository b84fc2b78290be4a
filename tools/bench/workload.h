// Rotating sets of random inputs for one call, and the check of its result.
#pragma once
#include "tools/bench/arena.h"
#include "tools/bench/timer.h"
#include "tools/check/call.h"

namespace sylvite::bench {

constexpr size_t workspace_bytes = size_t{32} << 20;

struct Accuracy {
    double error = 0; // Root mean square against float64, relative to that of the result.
    bool is_right = true;
};

/// How Sylvite is called.
struct Setting {
    std::string variant; // May be empty.
    bool batch_invariant = false;
};

class Workload {
public:
    Workload(const oracle::AnyCall &given, Arena &arena, const oracle::Stream &stream);

    [[nodiscard]] Work ours(const Setting &setting) const;
    /// What Sylvite would choose.
    [[nodiscard]] Choice choice(const Setting &setting) const;
    /// Poisons the first set's output, runs `work` on that set, and checks a sample of its elements one by one.
    [[nodiscard]] Accuracy check(const Work &work) const;

    [[nodiscard]] Timer timer() const { return {stream, static_cast<int>(sets.size())}; }

    const oracle::AnyCall call;
    const oracle::Stream &stream;
    std::vector<oracle::BoundCall> sets;
    /// Each input and output once, and an input twice if the operation must read it twice.
    double bytes = 0;

private:
    [[nodiscard]] const oracle::Sample &sample() const;

    const Arena &arena_;
    mutable std::optional<oracle::Sample> sample_;
};

} // namespace sylvite::bench
