#include "tools/bench/variants.h"

#include "runtime/tuning/survey.h"

#include <algorithm>
#include <map>

namespace sylvite::bench {
namespace {

std::vector<std::string> shortlist(const runtime::Decision &decision, size_t most) {
    struct Ranked {
        std::string variant;
        int within_kernel;
    };
    std::vector<Ranked> all;
    std::map<std::string, int> seen;
    for (const runtime::Alternative &alternative : decision.alternatives) {
        const int place = seen[alternative.variant.substr(0, alternative.variant.find('/'))]++;
        if (alternative.variant != decision.chosen)
            all.push_back({alternative.variant, all.size() < most / 2 ? -1 : place});
    }
    std::ranges::stable_sort(all, {}, &Ranked::within_kernel);
    std::vector<std::string> names = {""};
    for (size_t i = 0; i < all.size() && names.size() < most; i++) names.push_back(all[i].variant);
    return names;
}

} // namespace

template <class AnyWorkload>
std::vector<VariantTime> time_variants(const AnyWorkload &workload, Effort effort) {
    const std::vector<runtime::Decision> decisions = runtime::survey([&] { std::ignore = workload.choice({}); });
    const Timer timer = workload.timer();
    const double limit = 1.5 * timer.rough_microseconds(workload.ours({})) + 5;
    std::vector<VariantTime> times;
    std::vector<Work> works;
    for (const std::string &variant : shortlist(decisions.at(0), effort.candidates)) {
        const Work work = workload.ours({variant});
        try {
            if (!variant.empty() && timer.rough_microseconds(work) > limit) continue;
        } catch (const Error &error) { // A later kernel of the call may have the name too, and refuse it.
            if (error.status() == SYLVITE_INVALID_ARGUMENT) continue;
            throw;
        }
        times.push_back({variant, 0, workload.check(work).is_right});
        works.push_back(work);
    }
    const std::vector<double> microseconds = timer.compare(works, effort.rounds, 500);
    for (size_t i = 0; i < times.size(); i++) times[i].microseconds = microseconds[i];
    return times;
}

template std::vector<VariantTime> time_variants(const Workload &, Effort);
template std::vector<VariantTime> time_variants(const RowWorkload &, Effort);

} // namespace sylvite::bench
