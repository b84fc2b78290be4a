#include "planning/chain_plans.h"

#include "abi/text.h"
#include "planning/arithmetic.h"
#include "planning/families.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace sylvite::planning {
namespace {

/// The 4-norm, without std::pow, which would take a third of a call's time on the host.
double soft_maximum(double a, double b) {
    return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b));
}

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
    long long leading = 1;
    if (!t.gathers || plan.is_grouped) {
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
    plan.likely_tiles = divide_up(plan.batch_rows, plan.tile_rows);
    if (plan.is_grouped) {
        // At worst, all groups but one have a single coordinate.
        plan.groups = std::clamp(request.most_groups, 1LL, plan.inner[last]);
        plan.likely_tiles = plan.groups - 1 + divide_up(plan.inner[last] - plan.groups + 1, plan.box[last]);
    }
    // Where later rows see more keys, idle warpgroups cost least in the first tile.
    if (!plan.is_grouped && plan.batch_tiles > 1 && request.last_span > request.first_span)
        plan.spare_rows = (plan.batch_tiles * plan.tile_rows - plan.batch_rows) / 64 * 64 / leading * leading;
}

/// In microseconds, as fitted on an H200. Other GPUs use them only to rank their plans.
class ChainEstimate {
public:
    ChainEstimate(const ChainPlan &plan, const abi::ChainTraits &traits, const abi::ChainRequest &request,
                  const sylvite_device &device)
        : plan_(plan), t_(plan.kernel->chain), terms_(traits.terms), sms_(device.multiprocessors),
          slots_(sms_ * plan.kernel->blocks_per_sm), tiles_(static_cast<double>(plan.batches * plan.likely_tiles)),
          sequences_(static_cast<double>(plan.batches * plan.groups)),
          rows_(static_cast<double>(std::min(plan.batch_rows / plan.groups, plan.tile_rows))),
          decoded_((traits.key_bytes < 2 ? t_.size : 0) + (traits.value_bytes < 2 ? t_.value_size : 0)),
          sizes_(static_cast<double>(request.size + request.value_size)),
          step_bytes_(static_cast<double>(
              t_.keys * (request.size * traits.key_bytes + request.value_size * traits.value_bytes))) {
        const auto steps_for = [&](long long span) {
            return static_cast<double>(divide_up(std::max(span, 1LL), t_.keys));
        };
        longest_ = steps_for(std::max(request.first_span, request.last_span));
        // Bounds that lie in memory are taken to leave half the keys.
        mean_ = (longest_ + (traits.loads_bounds ? 1 : steps_for(std::min(request.first_span, request.last_span)))) / 2;
        const double read = tiles_ == sequences_ ? mean_ : longest_;
        memory_ = sequences_ * read * step_bytes_ / (900.0 * gigabytes_per_second(device));
    }

    [[nodiscard]] double with_whole_tiles() const {
        const double step = step_among(tiles_), tile = mean_ * step + tile_ends;
        if (is_uneven()) return slower_of(std::max(tiles_ * tile / slots_, longest_ * step + tile_ends), memory_);
        const double rounds = std::floor(tiles_ / slots_), rest = tiles_ - rounds * slots_;
        return slower_of(rounds * tile, memory_ * (1 - rest / tiles_)) +
               (rest > 0 ? slower_of(mean_ * step_among(rest) + tile_ends, memory_ * rest / tiles_) : 0);
    }

    [[nodiscard]] double with_splits() const {
        constexpr double merging = 2.5, per_part = 0.03, per_megabyte = 0.7;
        const double share = std::ceil(tiles_ * mean_ / slots_), blocks = std::min(slots_, tiles_ * mean_);
        // Blocks that are spread over all the batches share less in L2.
        const double rereads = plan_.band < plan_.batches && tiles_ > sequences_
                                   ? std::max(tiles_ / sequences_ * mean_ / longest_, 1.0)
                                   : 1;
        const double step = step_among(blocks) * (rereads > 1 ? 1.05 : 1);
        return slower_of(share * step + tile_ends * (1 + tiles_ / slots_), memory_ * rereads) + merging +
               per_part * longest_ / share + per_megabyte * 2 * blocks * rows_ * t_.value_size * 4e-6;
    }

    [[nodiscard]] bool is_uneven() const { return mean_ != longest_; }
    [[nodiscard]] double tiles() const { return tiles_; }

private:
    static constexpr double tile_ends = 1.2; // What starting and finishing a tile take.

    /// One step, while this many blocks want to run.
    [[nodiscard]] double step_among(double blocks) const {
        const double together = std::ceil(std::min(blocks, slots_) / sms_), groups = together * t_.rows / 64;
        if (t_.is_streamed()) return (1.6 + t_.keys * (t_.size + t_.value_size) * 3.6e-5) * (0.5 + together / 4);
        const double multiplying = t_.keys * (t_.size + t_.value_size * terms_) * 2.05e-5;
        // A warpgroup multiplies and weighs in turn, and the others slow its weighing.
        const double own_round = multiplying + t_.keys * (1.95e-3 + 1.1e-3 * groups) + 0.2;
        const double computing = t_.main_loop == abi::MainLoop::wgmma ? soft_maximum(groups * multiplying, own_round)
                                                                      : groups * (multiplying + own_round);
        const int loaders = plan_.kernel->threads / 32 - (t_.main_loop == abi::MainLoop::wgmma ? t_.rows / 16 + 1 : 0);
        const double decoding = decoded_ > 0 ? 0.8 + t_.keys * decoded_ * 3.9e-4 / loaders : 0;
        constexpr double bytes_from_l2 = 60e3; // For each multiprocessor.
        return std::max({computing * (t_.gathers ? 1.12 : 1), together * step_bytes_ / bytes_from_l2, decoding});
    }

    /// Where memory is the limit, a tile with idle rows or columns still takes power, and longer to end.
    [[nodiscard]] double slower_of(double computing, double memory) const {
        const double idle = 5e-4 * (t_.rows - rows_) + 1e-3 * std::max(t_.size + t_.value_size - sizes_, 0.0);
        return std::max(computing, memory) * (1 + idle) * (t_.is_specialised ? 0.98 : 1);
    }

    const ChainPlan &plan_;
    const abi::ChainTiling &t_;
    double terms_, sms_, slots_, tiles_, sequences_, rows_, decoded_, sizes_, step_bytes_, longest_, mean_, memory_;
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
    const int together = t.main_loop != abi::MainLoop::mma
                             ? kernel.blocks_per_sm
                             : std::clamp(device.shared_bytes / kernel.shared_bytes, 1, 256 / kernel.threads);
    const long long resident = 1LL * device.multiprocessors * together;
    whole.blocks = is_persistent ? std::min(tiles, resident) : tiles;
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
    if (most_steps < 2 || estimate.tiles() > most_split_tiles || tiles * (most_steps + 1) > INT32_MAX / 2)
        return {whole};
    ChainPlan split = whole;
    std::tie(split.splits, split.draws) = std::pair(true, false);
    split.blocks = std::min(tiles * most_steps, resident);
    split.microseconds = estimate.with_splits();
    // One long sequence among short ones would keep a single block busy.
    if (traits.loads_bounds && whole.likely_tiles == whole.groups && request.keys > 256)
        whole.microseconds = 2 * split.microseconds;
    return {whole, split};
}

} // namespace sylvite::planning
