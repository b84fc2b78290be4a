// The tuning table that calls follow.
#pragma once
#include "runtime/call.h"
#include "runtime/tuning/table.h"

#include <functional>

namespace sylvite::runtime {

/// It changes whenever the table does, and is 0 while the table is empty.
unsigned tuning_generation();

TuningTable tuning_in_use();

TuningKey tuning_key(const Call &call, const abi::KernelTable &table, const std::string &problem, long long conditions);

/// Hands `take` the variant that the table gives, and says whether there was one. An entry that this build lacks,
/// or that `take` refuses, is reported once and counts as none.
bool follow_tuning(const Call &call, const abi::KernelTable &table, const std::string &problem, long long conditions,
                   const std::function<void(const NamedVariant &)> &take);

} // namespace sylvite::runtime
