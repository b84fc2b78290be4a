#include "planning/chain_plans.h"

#include "abi/text.h"
#include "planning/arithmetic.h"
#include "planning/families.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace sylvite::planning {
namespace {

constexpr long long band_bytes = 16 << 20; // Of keys and values, which each half of L2 can hold.
constexpr long long most_split_tiles = 1 << 14;

bool is_aligned(const abi::TensorOf<long long> &tensor) {
    bool holds = tensor.rank > 0 && tensor.address % 16 == 0 && tensor.extents[0] > 0 && tensor.strides[0] == 1;
    for (int d = 1; d < tensor.rank; d++)
        holds &= tensor.extents[d] == 1 ||
                 (tensor.strides[d] > 0 && tensor.strides[d] % 8 == 0 && tensor.strides[d] < 1LL << 39);
    return holds;
}

/// Rows are flattened, and cut anywhere. For TMA or for groups, a tile must be a box instead: whole in all but its last
/// dimension. The others then keep the part of their sharers that fills tiles best.
void map_rows(ChainPlan &plan, const abi::ChainRequest &request, int dims) {
    const abi::ChainTiling &t = plan.kernel->chain;
    plan.inner.fill(1);
    plan.outer.fill(1);
    plan.box.fill(1);
    int last = 0;
    for (int d = 0; d < dims; d++) {
        plan.is_grouped |= request.sharers[d] == 0;
        plan.inner[d] = request.sharers[d] == 0 ? request.extents[d] : std::min(request.sharers[d], request.extents[d]);
        if (plan.inner[d] > 1 || request.sharers[d] == 0) last = d;
    }
    plan.tile_rows = t.rows;
    if (!t.gathers || plan.is_grouped) {
        long long leading = 1;
        for (int d = 0; d < last; d++) {
            const auto tiles_with = [&](long long part) {
                return plan.inner[d] / part * divide_up(plan.inner[last], t.rows / (leading * part));
            };
            long long best = 1;
            for (long long part = 2; part <= std::min(plan.inner[d], t.rows / leading); part++)
                if (plan.inner[d] % part == 0 && (plan.is_grouped || 16 * tiles_with(part) <= 17 * tiles_with(best)))
                    best = part;
            leading *= plan.box[d] = plan.inner[d] = best;
        }
        plan.box[last] = std::min(t.rows / leading, plan.inner[last]);
        plan.tile_rows = leading * plan.box[last];
    }
    for (int d = 0; d < dims; d++) {
        plan.outer[d] = divide_up(request.extents[d], plan.inner[d]);
        plan.batches = std::min(plan.batches * plan.outer[d], most_chain_units);
        plan.batch_rows = std::min(plan.batch_rows * plan.inner[d], most_chain_units);
    }
    plan.batch_tiles = plan.is_grouped ? plan.inner[last] : divide_up(plan.batch_rows, plan.tile_rows);
}

/// In microseconds on Hopper. Other GPUs use them only to rank their plans.
class ChainEstimate {
public:
    ChainEstimate(const ChainPlan &plan, const abi::ChainTraits &traits, const abi::ChainRequest &request,
                  const sylvite_device &device)
        : plan_(plan), t_(plan.kernel->chain), sms_(device.multiprocessors),
          tiles_(static_cast<double>(plan.batches * divide_up(plan.batch_rows, plan.tile_rows))),
          rows_(static_cast<double>(std::min(plan.batch_rows, plan.tile_rows))) {
        const auto steps_for = [&](long long span) {
            return static_cast<double>(divide_up(std::max(span, 1LL), t_.keys));
        };
        longest_ = steps_for(std::max(request.first_span, request.last_span));
        // Bounds that lie in memory are taken to leave half the keys.
        mean_ = (longest_ + (traits.loads_bounds ? 1 : steps_for(std::min(request.first_span, request.last_span)))) / 2;
        const double key_bytes =
            static_cast<double>(request.size * traits.key_bytes + request.value_size * traits.value_bytes);
        const double multiplying = t_.keys * (t_.size + t_.value_size * traits.terms) * 2.25e-5;
        const double groups = t_.rows / 64.0, weighing = t_.keys * 4.2e-3, alone = multiplying + 1.4 * weighing + 0.15;
        const double computing = t_.main_loop == abi::MainLoop::wgmma
                                     ? std::max({groups * multiplying * 1.1 + 0.08, groups * weighing, alone})
                                     : groups * (2 * multiplying + weighing);
        step_ =
            std::max(computing * (t_.gathers ? 1.1 : 1) * (t_.is_specialised ? 0.98 : 1), t_.keys * key_bytes / 70e3);
        const double read = plan.batch_tiles == 1 ? mean_ : longest_;
        memory_ =
            static_cast<double>(plan.batches) * read * t_.keys * key_bytes / (900.0 * gigabytes_per_second(device));
    }

    [[nodiscard]] double with_whole_tiles() const {
        const bool is_even = mean_ == longest_;
        const double steps = is_even ? std::ceil(tiles_ / sms_) * (mean_ + tile_steps)
                                     : std::max(tiles_ * (mean_ + tile_steps) / sms_, longest_);
        return slower_of(steps * step_, memory_);
    }

    [[nodiscard]] double with_splits() const {
        constexpr double merging = 2.5, per_part = 0.03, per_megabyte = 0.7;
        const double share = std::ceil(tiles_ * mean_ / sms_);
        const double parts = 2 * std::min<double>(sms_, tiles_ * mean_);
        // Blocks that are spread over all the batches share less in L2.
        const double rereads = plan_.band < plan_.batches && plan_.batch_tiles > 1
                                   ? tiles_ / static_cast<double>(plan_.batches) * mean_ / longest_
                                   : 1;
        return slower_of((share + tile_steps * tiles_ / sms_) * step_, memory_ * rereads) + merging +
               per_part * longest_ / share + per_megabyte * parts * rows_ * t_.value_size * 4e-6;
    }

    [[nodiscard]] bool is_uneven() const { return mean_ != longest_; }
    [[nodiscard]] double tiles() const { return tiles_; }

private:
    static constexpr double tile_steps = 0.4; // What ending a tile takes.

    /// Where memory is the limit, a tile with idle rows still takes power, and longer to end.
    [[nodiscard]] double slower_of(double computing, double memory) const {
        return std::max(computing, memory) * (1 + 5e-4 * (t_.rows - rows_));
    }

    const ChainPlan &plan_;
    const abi::ChainTiling &t_;
    double sms_, tiles_, rows_, longest_, mean_, step_, memory_;
};

} // namespace

std::string ChainPlan::name() const {
    return concat(kernel->name, "/", blocks, "x", splits ? 2 : 1);
}

bool has_aligned_tensors(const abi::ChainRequest &request) {
    return is_aligned(request.queries) && is_aligned(request.key_tensor) && is_aligned(request.values);
}

std::vector<ChainPlan> chain_plans(const abi::KernelRecord &kernel, const abi::ChainTraits &traits,
                                   const abi::ChainRequest &request, const sylvite_device &device) {
    const abi::ChainTiling &t = kernel.chain;
    const bool fits = request.size <= t.size && request.value_size <= t.value_size;
    if ((!fits && !t.takes_any_size) || (!t.gathers && !has_aligned_tensors(request))) return {};
    ChainPlan whole{&kernel};
    map_rows(whole, request, traits.dims);
    const long long tiles = whole.batches * whole.batch_tiles;
    const long long batch_bytes =
        request.keys * (request.size * traits.key_bytes + request.value_size * traits.value_bytes);
    whole.band = std::clamp(band_bytes / std::max(batch_bytes, 1LL), 1LL, whole.batches);
    whole.band = divide_up(whole.batches, divide_up(whole.batches, whole.band));
    const ChainEstimate estimate(whole, traits, request, device);
    const bool is_persistent = t.main_loop == abi::MainLoop::wgmma;
    whole.blocks = is_persistent ? std::min<long long>(tiles, device.multiprocessors) : tiles;
    // A fixed order serves tiles whose lengths only fall, and saves clearing a counter.
    const bool is_sorted = !traits.loads_bounds && request.has_pointwise_mask == 0 &&
                           (!estimate.is_uneven() || whole.band == whole.batches);
    whole.draws = whole.blocks < tiles && !is_sorted;
    whole.microseconds = estimate.with_whole_tiles();

    if (t.takes_any_size) {
        constexpr double slowness = 100; // It is the last resort.
        whole.microseconds *= slowness;
        return {whole};
    }
    const long long most_steps = divide_up(request.keys, t.keys);
    if (most_steps < 2 || estimate.tiles() > most_split_tiles || tiles * most_steps > INT32_MAX / 2) return {whole};
    ChainPlan split = whole;
    std::tie(split.splits, split.draws) = std::pair(true, false);
    const int together =
        is_persistent ? 1 : std::clamp(device.shared_bytes / kernel.shared_bytes, 1, 256 / kernel.threads);
    split.blocks = std::min<long long>(tiles * most_steps, 1LL * device.multiprocessors * together);
    split.microseconds = estimate.with_splits();
    // One long sequence among short ones would keep a single block busy.
    if (traits.loads_bounds && whole.batch_tiles == 1 && most_steps > 8) whole.microseconds = 2 * split.microseconds;
    return {whole, split};
}

} // namespace sylvite::planning
