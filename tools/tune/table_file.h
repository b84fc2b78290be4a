// The file that the tuner adds its results to.
#pragma once
#include "runtime/tuning/table.h"

#include <filesystem>

namespace sylvite::tune {

/// Empty, if there is no such file yet. Refuses any other file than a whole table.
runtime::TuningTable read_existing(const std::filesystem::path &path);

/// Adds `entries` to those in the file. Readers see the old table or the new one, and tuners take turns.
void merge_into(const std::filesystem::path &path, const runtime::TuningTable &entries);

} // namespace sylvite::tune
