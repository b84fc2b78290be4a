// A benchmark's results, and what they come to.
#pragma once
#include "tools/common/shapes.h"

#include <optional>

namespace sylvite::bench {

struct Result {
    tools::Shape shape;
    std::string mode, variant, peer;
    double microseconds = 0, rate = 0; // TFLOP/s for products, GB/s for rows.
    std::optional<double> peer_microseconds, error, peer_error;
    std::optional<double> cublaslt_microseconds; // In a survey, whose peer is the default choice.
    bool is_right = true;
    bool is_runner_up = false; // In a survey, only a shape's quickest right variant counts in the means.

    [[nodiscard]] std::optional<double> ratio() const;
};

struct GroupSummary {
    std::string mode, group;
    size_t compared = 0, refused = 0;
    double mean = 0, least = 0, most = 0; // Of the ratios, if any were compared. Means are geometric.
    tools::Shape worst;
    double refused_rate = 0; // Our mean, where the peer refused.
};

/// One for each mode and group that has a peer, in the order of their first results.
std::vector<GroupSummary> summarise(const std::vector<Result> &results);

/// A row count that takes longer than a larger one does, with the same weight.
struct Inversion {
    std::string mode;
    tools::Shape fewer, more;
    double ratio = 0;
    std::optional<double> ratio_again; // When the two were timed side by side.
};

/// The worst `count` for each mode and weight that was swept, worst first.
std::vector<Inversion> worst_inversions(const std::vector<Result> &results, size_t count);

} // namespace sylvite::bench
