#include "tools/bench/variants.h"

#include "abi/text.h"
#include "tools/check/sweep.h"

#include <algorithm>

namespace sylvite::bench {
namespace {

std::vector<std::string> splits_to_try(const std::string &variant, const oracle::Product &p) {
    if (variant.find("_split") == std::string::npos) return {""};
    // Splitting only helps while the output is too small to fill the GPU.
    if (p.m * p.n > 1 << 23) return {"/1x1"};
    if (p.m * p.n > 1 << 16 || p.n > 2048) return {"/1x1", "/2x1", "/3x1", "/4x1", "/6x1", "/8x1", "/1x2", "/1x4"};
    return {"/1x1", "/2x1", "/4x1", "/8x1", "/1x4", "/1x16", "/2x8", "/4x4", "/2x16", "/4x8", "/8x2", "/8x4", "/8x8", "/2x32"};
}

} // namespace

std::vector<VariantTime> time_variants(const Workload &workload, int rounds) {
    const Choice usual = workload.choice("");
    const Timer timer = workload.timer();
    const double limit = 1.6 * timer.rough_microseconds(workload.ours("")) + 3;
    std::vector<VariantTime> times;
    std::vector<Work> works;
    for (const sylvite_variant &variant : oracle::variants_of(usual.pipeline)) {
        if (!std::string_view(usual.variant).starts_with(concat(variant.architecture, "."))) continue;
        for (const std::string &split : splits_to_try(variant.name, workload.product)) {
            const Work work = workload.ours(variant.name + split);
            try {
                if (timer.rough_microseconds(work) > limit) continue;
            } catch (const Error &error) {
                if (error.status() == SYLVITE_INVALID_ARGUMENT || error.status() == SYLVITE_UNSUPPORTED) continue;
                throw;
            }
            times.push_back({variant.name + split, 0, workload.check(work).is_right});
            works.push_back(work);
        }
    }
    const std::vector<double> microseconds = timer.compare(works, rounds, 600);
    for (size_t i = 0; i < times.size(); i++) times[i].microseconds = microseconds[i];
    std::ranges::sort(times, {}, &VariantTime::microseconds);
    return times;
}

} // namespace sylvite::bench
