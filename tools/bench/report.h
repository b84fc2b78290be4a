// A benchmark's results, as a table or as JSON.
#pragma once
#include "tools/common/shapes.h"

#include <optional>

namespace sylvite::bench {

struct Result {
    tools::Shape shape;
    std::string mode, variant, peer;
    double microseconds = 0, rate = 0; // TFLOP/s for products, GB/s for rows.
    std::optional<double> peer_microseconds, error, peer_error;
    bool is_right = true;
};

class Report {
public:
    /// With `ranks_variants`, a shape has several results, quickest first, and only that one counts in the means.
    Report(const std::string &device, bool json, bool ranks_variants);
    void add(const Result &result);
    /// Prints each group's geometric mean. Returns whether every result was right.
    bool finish();

private:
    bool json_, ranks_variants_;
    std::vector<Result> results_;
};

} // namespace sylvite::bench
