#include "tools/bench/summary.h"

#include "tools/bench/drawing.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace sylvite::bench {
namespace {

double geometric_mean(const std::vector<double> &values) {
    double logarithms = 0;
    for (const double value : values) logarithms += std::log(value);
    return values.empty() ? 0 : std::exp(logarithms / static_cast<double>(values.size()));
}

/// The results that count and are wanted, split by `key_of`, in the order of each part's first.
template <class IsWanted, class KeyOf>
std::vector<std::vector<Result>> split(const std::vector<Result> &results, IsWanted is_wanted, KeyOf key_of) {
    std::map<std::invoke_result_t<KeyOf, Result>, size_t> places;
    std::vector<std::vector<Result>> parts;
    for (const Result &result : results) {
        if (result.is_runner_up || !is_wanted(result)) continue;
        const auto [place, is_new] = places.emplace(key_of(result), parts.size());
        if (is_new) parts.emplace_back();
        parts[place->second].push_back(result);
    }
    return parts;
}

GroupSummary summarise_group(const std::vector<Result> &results) {
    GroupSummary summary;
    summary.mode = results[0].mode;
    summary.group = results[0].shape.group;
    std::vector<double> ratios, refused_rates;
    for (const Result &result : results) {
        const std::optional<double> ratio = result.ratio();
        if (!ratio) {
            refused_rates.push_back(result.rate);
            continue;
        }
        if (ratios.empty() || *ratio < summary.least) {
            summary.least = *ratio;
            summary.worst = result.shape;
        }
        summary.most = std::max(summary.most, *ratio);
        ratios.push_back(*ratio);
    }
    summary.compared = ratios.size();
    summary.mean = geometric_mean(ratios);
    summary.refused = refused_rates.size();
    summary.refused_rate = geometric_mean(refused_rates);
    return summary;
}

/// Sets each row count against the quickest of the larger ones.
std::vector<Inversion> inversions_in(std::vector<Result> sweep) {
    std::ranges::sort(sweep, std::greater(), [](const Result &result) { return result.shape.m; });
    std::vector<Inversion> inversions;
    const Result *quickest = sweep.data();
    for (const Result &result : sweep) {
        if (result.microseconds <= quickest->microseconds) {
            quickest = &result;
        } else if (result.shape.m < quickest->shape.m) {
            inversions.push_back(
                {result.mode, result.shape, quickest->shape, result.microseconds / quickest->microseconds, {}});
        }
    }
    std::ranges::sort(inversions, std::greater(), &Inversion::ratio);
    return inversions;
}

} // namespace

std::optional<double> Result::ratio() const {
    return peer_microseconds ? std::optional(*peer_microseconds / microseconds) : std::nullopt;
}

std::vector<GroupSummary> summarise(const std::vector<Result> &results) {
    const auto has_peer = [](const Result &result) { return !result.peer.empty(); };
    const auto mode_and_group = [](const Result &result) { return std::pair(result.mode, result.shape.group); };
    std::vector<GroupSummary> summaries;
    for (const std::vector<Result> &group : split(results, has_peer, mode_and_group))
        summaries.push_back(summarise_group(group));
    return summaries;
}

std::vector<Inversion> worst_inversions(const std::vector<Result> &results, size_t count) {
    const auto is_swept = [](const Result &result) {
        return result.shape.group == sweep_group && result.shape.is_product();
    };
    const auto mode_and_weight = [](const Result &result) {
        return std::tuple(result.mode, result.shape.n, result.shape.k);
    };
    std::vector<Inversion> worst;
    for (const std::vector<Result> &sweep : split(results, is_swept, mode_and_weight)) {
        std::vector<Inversion> inversions = inversions_in(sweep);
        inversions.resize(std::min(inversions.size(), count));
        worst.insert(worst.end(), inversions.begin(), inversions.end());
    }
    return worst;
}

} // namespace sylvite::bench
