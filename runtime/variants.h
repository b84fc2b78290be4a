// Finds the variants of a launch site that a device can run: all of them, or one by name.
#pragma once
#include "abi/kernel_table.h"
#include "runtime/failure.h"

#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace sylvite::runtime {

/// Whether variants whose instructions have never been run may be chosen.
bool allows_untested();

/// Of the table's kernels with this role that suit the device and `conditions`, those of the best architecture.
std::vector<const abi::KernelRecord *> candidates(const abi::KernelTable &table, abi::Role role,
                                                  const sylvite_device &device, long long conditions = 1,
                                                  const std::function<bool(const abi::KernelRecord &)> &is_wanted = {});

/// A variant, with the "/AxB", "/wN" and "/cAxB" that follow its name.
struct NamedVariant {
    const abi::KernelRecord *kernel = nullptr;
    std::optional<std::array<int, 2>> pair, cluster;
    std::optional<int> width;
};

/// Nothing, if `text` is null or names no variant of this table. Refuses one that can't run here.
std::optional<NamedVariant> find_variant(const abi::KernelTable &table, const char *text, const sylvite_device &device,
                                         long long conditions);

} // namespace sylvite::runtime
