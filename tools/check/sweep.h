// Cases that take each variant of a shipped pipeline across its edges.
#pragma once
#include "tools/check/cases.h"

namespace sylvite::oracle {

std::vector<sylvite_variant> variants_of(const sylvite_pipeline *pipeline);

/// "cpu", and then each distinct name.
std::vector<std::string> variant_names(const sylvite_pipeline *pipeline);

/// Whether the device has the variant's architecture and the shared memory for it. Only "cpu" needs no device.
bool can_run(const sylvite_pipeline *pipeline, const std::string &variant, const std::optional<Device> &device);

/// Draws one variant's cases. Each first finds a mode that meets the variant's condition, and then sizes that suit it.
class CaseFinder {
public:
    CaseFinder(const sylvite_pipeline *pipeline, const std::string &variant, const Device &device);

    Case find(int turn) { return calls_of(pipeline).front()->edge_case(*this, turn); }
    /// The first `draw(tries)` that the variant takes when `forced`, which is its name and maybe a plan.
    Case first_accepted(const std::string &forced, const std::function<AnyCall(int)> &draw);

    const sylvite_pipeline *const pipeline;
    const std::string variant;
    Random random;

private:
    Device device_;
};

/// Enough cases to meet each edge twice, and each kind of data.
constexpr int full_sweep = 14;

/// `count` calls that force the variant, whose sizes lie under, at and over its tile's edges. Dry runs show that the
/// variant takes each of them on this device. Throws if there are not so many. "cpu" is a variant too.
std::vector<Case> cases_for(const sylvite_pipeline *pipeline, const std::string &variant, int count,
                            const Device &device);

/// Runs `count` such cases, each on mild and on extreme data. Returns what was wrong, or nothing. It is wrong too if a
/// case is missing or refused, or if another variant ran it.
std::string sweep_variant(const sylvite_pipeline *pipeline, const std::string &variant, int count, Testbed &testbed);

} // namespace sylvite::oracle
