#include "tools/bench/variants.h"

#include "abi/text.h"
#include "runtime/tuning/survey.h"

#include <algorithm>
#include <cmath>
#include <iostream>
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

bool is_refusal(const std::exception &failure) {
    const auto *error = dynamic_cast<const Error *>(&failure);
    return error != nullptr && error->status() == SYLVITE_INVALID_ARGUMENT;
}

Survey survey_variants(const Workload &workload, Effort effort, const Work &peer) {
    constexpr double host_microseconds =
        25; // A lone call's time includes the host's, and forcing a variant adds to it.
    const std::vector<runtime::Decision> decisions = runtime::survey([&] { std::ignore = workload.choice({}); });
    const Timer timer = workload.timer();
    const double limit = effort.slowest * timer.rough_microseconds(workload.ours({})) + host_microseconds;
    Survey survey;
    std::vector<VariantTime> failures;
    std::vector<Work> works;
    for (const std::string &variant : shortlist(decisions.at(0), effort.candidates)) {
        const Work work = workload.ours({variant});
        try {
            if (!variant.empty() && timer.rough_microseconds(work) > limit) continue;
            survey.variants.push_back({variant, 0, workload.check(work).is_right});
            works.push_back(work);
        } catch (const std::exception &failure) {
            if (variant.empty()) throw;
            if (is_refusal(failure)) continue; // A later kernel of the call may have the name too, and refuse it.
            const std::string message = concat("the variant ", variant, " failed: ", failure.what());
            if (!gpu_still_works()) throw std::runtime_error(message);
            std::cerr << message << '\n';
            failures.push_back({variant, INFINITY, false});
        }
    }
    if (peer) works.push_back(peer);
    const std::vector<double> microseconds = timer.compare(works, effort.rounds, effort.replay_microseconds);
    for (size_t i = 0; i < survey.variants.size(); i++) survey.variants[i].microseconds = microseconds[i];
    if (peer) survey.peer_microseconds = microseconds.back();
    survey.variants.insert(survey.variants.end(), failures.begin(), failures.end());
    return survey;
}

} // namespace sylvite::bench
