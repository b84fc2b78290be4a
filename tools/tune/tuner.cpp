#include "tools/tune/tuner.h"

#include "abi/text.h"
#include "tools/tune/table_file.h"

#include <algorithm>
#include <iomanip>

namespace sylvite::tune {
namespace {

using bench::VariantTime;

constexpr double least_gain = 1.01; // Less than this is noise.

std::vector<runtime::Decision> decisions_of(const Job &job, const std::string &variant) {
    return runtime::survey([&] { job.dry_run(variant); });
}

std::optional<VariantTime> winner_of(const std::vector<VariantTime> &times) {
    std::optional<VariantTime> best;
    const auto score = [](const VariantTime &time) {
        return time.microseconds * (time.variant.empty() ? 1 : least_gain);
    };
    for (const VariantTime &time : times)
        if (time.is_right && (!best || score(time) < score(*best))) best = time;
    return best;
}

bool tune_one(const Job &job, const std::filesystem::path &table, std::ostream &progress) {
    const std::vector<VariantTime> times = job.measure();
    if (const std::optional<VariantTime> best = winner_of(times)) {
        runtime::TuningTable entries;
        std::vector<std::string> names;
        for (const runtime::Decision &decision : decisions_of(job, best->variant))
            entries[decision.key] = {names.emplace_back(decision.chosen), best->microseconds, times[0].microseconds};
        merge_into(table, entries);
        progress << concat(std::fixed, std::setprecision(2), best->microseconds,
                           " us (the default: ", times[0].microseconds, ") with ", join(names, "+"), ", of ",
                           times.size());
    }
    for (const VariantTime &time : times)
        if (!time.is_right)
            progress << "\n    WRONG RESULT from " << (time.variant.empty() ? "the default" : time.variant);
    progress << '\n';
    return std::ranges::all_of(times, &VariantTime::is_right);
}

} // namespace

bool tune(const std::vector<Job> &jobs, const std::filesystem::path &table, bool resume, std::ostream &progress) {
    // The default must be the cost model's choice, whatever table the program has.
    const std::string no_entries = runtime::print_tuning({});
    check(sylvite_set_tuning(no_entries.data(), no_entries.size()));
    std::vector<runtime::TuningKey> keys;
    keys.reserve(jobs.size());
    for (const Job &job : jobs) keys.push_back(decisions_of(job, "").at(0).key);
    merge_into(table, {}); // Fails now, if it ever will.

    runtime::TuningTable done = resume ? read_existing(table) : runtime::TuningTable();
    bool all_right = true;
    for (size_t i = 0; i < jobs.size(); i++) {
        progress << '[' << i + 1 << '/' << jobs.size() << "] " << jobs[i].name << ": " << std::flush;
        if (done.emplace(keys[i], runtime::TuningEntry()).second) {
            all_right &= tune_one(jobs[i], table, progress);
        } else {
            progress << "already in the table\n";
        }
    }
    return all_right;
}

} // namespace sylvite::tune
