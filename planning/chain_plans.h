// How a chain's variant would take a problem, and about how long that would last.
#pragma once
#include "abi/kernel_table.h"
#include "abi/requests.h"

#include <sylvite/runtime.h>

#include <array>
#include <string>
#include <vector>

namespace sylvite::planning {

constexpr long long most_chain_units = 1 << 27; // Rows in a batch, or tiles in all: what `abi::Divisor` takes.

struct ChainPlan {
    const abi::KernelRecord *kernel = nullptr;
    std::array<long long, abi::max_chain_dims> inner{}, outer{}; // As in `abi::RowMap`.
    std::array<long long, abi::max_chain_dims> box{};            // Of a tile, if it is one.
    bool is_grouped = false;
    long long batches = 1, batch_rows = 1, tile_rows = 0, spare_rows = 0;
    long long batch_tiles = 0;              // At most, if it is grouped.
    long long groups = 1, likely_tiles = 0; // In a batch, for the estimates.
    long long blocks = 0, band = 1;
    bool splits = false, draws = false;
    double microseconds = 0;

    /// Such as "sm_90a.chain_64x128_d128/132x2": its blocks, and 2 if they split tiles.
    [[nodiscard]] std::string name() const;
};

/// Whether TMA can read all three operands.
bool has_aligned_tensors(const abi::ChainRequest &request);

/// None, if the variant can't take the request. Otherwise the one with whole tiles comes first.
std::vector<ChainPlan> chain_plans(const abi::KernelRecord &kernel, const abi::ChainTraits &traits,
                                   const abi::ChainRequest &request, const sylvite_device &device);

} // namespace sylvite::planning
