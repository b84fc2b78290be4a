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
    return {"/1x1", "/2x1",  "/4x1", "/8x1", "/1x4", "/1x16", "/2x8",
            "/4x4", "/2x16", "/4x8", "/8x2", "/8x4", "/8x8",  "/2x32"};
}

std::vector<std::string> row_spreads_to_try(const std::string &variant) {
    std::vector<std::string> spreads = {""};
    for (const int threads : {4, 8, 16, 32, 64, 128, 224, 256, 416, 512})
        for (const int blocks : {1, 2, 4, 8})
            if ((variant.find("_aligned") != std::string::npos || variant.find("_peeled") != std::string::npos) &&
                (blocks == 1 || threads >= 128))
                spreads.push_back(concat("/", threads, "x", blocks));
    return spreads;
}

template <class AnyWorkload, class Settings>
std::vector<VariantTime> time_each(const AnyWorkload &workload, int rounds, const Settings &settings_to_try) {
    const Choice usual = workload.choice("");
    const Timer timer = workload.timer();
    const double limit = 1.6 * timer.rough_microseconds(workload.ours("")) + 3;
    std::vector<VariantTime> times;
    std::vector<Work> works;
    for (const sylvite_variant &variant : oracle::variants_of(usual.pipeline)) {
        if (!std::string_view(usual.variant).starts_with(concat(variant.architecture, "."))) continue;
        for (const std::string &settings : settings_to_try(variant.name)) {
            const Work work = workload.ours(variant.name + settings);
            try {
                const std::string name = workload.choice(variant.name + settings).variant;
                if (std::ranges::count(times, name, &VariantTime::variant) > 0 ||
                    timer.rough_microseconds(work) > limit)
                    continue;
                times.push_back({name, 0, workload.check(work).is_right});
                works.push_back(work);
            } catch (const Error &error) {
                if (error.status() != SYLVITE_INVALID_ARGUMENT && error.status() != SYLVITE_UNSUPPORTED) throw;
            }
        }
    }
    const std::vector<double> microseconds = timer.compare(works, rounds, 600);
    for (size_t i = 0; i < times.size(); i++) times[i].microseconds = microseconds[i];
    std::ranges::sort(times, {}, &VariantTime::microseconds);
    return times;
}

} // namespace

std::vector<VariantTime> time_variants(const Workload &workload, int rounds) {
    return time_each(workload, rounds,
                     [&](const std::string &variant) { return splits_to_try(variant, workload.product); });
}

std::vector<VariantTime> time_variants(const RowWorkload &workload, int rounds) {
    return time_each(workload, rounds, row_spreads_to_try);
}

} // namespace sylvite::bench
