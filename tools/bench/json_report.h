#pragma once
#include "tools/bench/report.h"

namespace sylvite::bench {

/// One document, with each result on a line of its own. bench_results.py reads it even if its end is missing.
class JsonReport : public Report {
public:
    JsonReport(std::ostream &out, const Conditions &conditions);
    void add(const Result &result) override;
    void finish(const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions) override;

private:
    std::ostream &out_;
    bool is_first_ = true;
};

} // namespace sylvite::bench
