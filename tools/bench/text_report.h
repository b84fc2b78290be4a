#pragma once
#include "tools/bench/report.h"

namespace sylvite::bench {

class TextReport : public Report {
public:
    TextReport(std::ostream &out, const Conditions &conditions);
    void add(const Result &result) override;
    void finish(const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions) override;

private:
    std::ostream &out_;
    std::optional<unsigned> seed_;
};

/// A line for each group and inversion. If shapes were drawn with `seed`, also a Markdown table of bands by modes.
void print_summary(std::ostream &out, const std::vector<GroupSummary> &groups, const std::vector<Inversion> &inversions,
                   std::optional<unsigned> seed);

} // namespace sylvite::bench
