// Turns the times of variants into a tuning table, one call at a time.
#pragma once
#include "runtime/tuning/survey.h"
#include "tools/bench/variants.h"

#include <filesystem>
#include <ostream>

namespace sylvite::tune {

/// One call to tune.
struct Job {
    std::string name;
    /// A dry run with this variant forced, or with none.
    std::function<void(const std::string &variant)> dry_run;
    /// As `bench::time_variants`.
    std::function<std::vector<bench::VariantTime>()> measure;
};

/// The file is brought up to date after each job. With `resume`, jobs that it has entries for are skipped.
/// Returns whether every variant's result was right; one that was not is never chosen.
bool tune(const std::vector<Job> &jobs, const std::filesystem::path &table, bool resume, std::ostream &progress);

} // namespace sylvite::tune
