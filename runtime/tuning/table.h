// A tuning table, and its text. docs/tuning.md states the format.
#pragma once
#include <map>
#include <string>
#include <string_view>

namespace sylvite::runtime {

constexpr size_t largest_tuning_bytes = size_t{16} << 20;

/// Each part is one word.
struct TuningKey {
    std::string gpu, site, problem;

    auto operator<=>(const TuningKey &) const = default;
};

struct TuningEntry {
    std::string variant;
    double microseconds = 0, default_microseconds = 0; // For the reader alone.

    bool operator==(const TuningEntry &) const = default;
};

using TuningTable = std::map<TuningKey, TuningEntry>;

/// Refuses anything but a whole table. `source` is for messages.
TuningTable parse_tuning(std::string_view text, const std::string &source);
TuningTable read_tuning(const std::string &path);

std::string print_tuning(const TuningTable &table);

} // namespace sylvite::runtime
