#include "runtime/contraction/cost_model.h"

#include <algorithm>
#include <cmath>

namespace sylvite::runtime {
namespace {

/// Times in microseconds, fitted to `sylvite-bench --all-variants` on Hopper. Other GPUs use the same proportions.
struct Costs {
    double launch = 1.97;
    double million_macs = 0.246;           // On one multiprocessor, with 16-bit operands.
    double sustained_million_macs = 0.287; // When they are all busy, and power limits the clock.
    double megabyte_moved = 2;             // What L2 traffic adds to that.
    double narrow_columns = 42;            // An instruction takes as long as if it had this many more.
    double promotion = 0.0267;             // As a share of the multiplying.
    double scales = 0.147;                 // Likewise.
    double step = 0.11;                    // The least, however small the tile.
    double lone_promotion = 0.041;         // For each step, with no second warpgroup to hide it.
    double missing_row = 0.000836;         // For each step: TMA is slow to fill rows past the edge.
    double l2_megabyte = 0.0864;
    double dram_megabyte = 0.235;
    double block_megabyte = 3.92; // Through one block.
    double crowding = 0.486;      // Blocks that may share a multiprocessor are placed unevenly.
    double thousand_outputs = 0.0385;
    double thousand_instructions = 0.00942;
    double rolled = 1.08; // An epilogue that is not unrolled is this much slower.
    double thousand_unaligned = 0.0817;
    double hidden = 2.73; // An epilogue under another tile's main loop is this much slower.
    double thousand_gathered = 0.367;
    double wave = 0.218; // Of blocks that take one tile.
    double cluster_split = 0.219;
    double global_split = 1.4;
    double partial_megabyte = 1.75;
    double repacked_megabyte = 0.7;
};

/// The largest of some limits, and a little more when others come near it.
double bounded_by(std::initializer_list<double> limits) {
    double total = 0;
    for (const double limit : limits) {
        const double square = limit * limit;
        total += square * square * square * square;
    }
    return std::sqrt(std::sqrt(std::sqrt(total)));
}

class Estimate {
public:
    Estimate(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
             const sylvite_device &device, const Costs &costs)
        : problem_(problem), traits_(traits), plan_(plan), t_(plan.tiling()), device_(device), c_(costs),
          cover_(problem, traits, plan), m_(static_cast<double>(problem.m)),
          n_(static_cast<double>(problem.n * traits.sums)), k_(static_cast<double>(problem.k)),
          batches_(static_cast<double>(problem.batches)), steps_(static_cast<double>(cover_.steps_per_split)),
          blocks_(static_cast<double>(cover_.cluster_tiles) * plan.cluster_blocks() * plan.cluster_splits *
                  plan.global_splits) {}

    [[nodiscard]] double total() const {
        const double turns = waves(1), tile = steps_ * step_time(), epilogue = epilogue_time();
        const double loaded = blocks_ * steps_ * step_megabytes(), sms = device_.multiprocessors;
        const double operands = batches_ * k_ * (m_ * traits_.a_bytes + n_ * traits_.b_bytes) / 1e6;
        const double outputs = batches_ * m_ * n_ * traits_.out_bytes / 1e6;
        const double by_power =
            (blocks_ * steps_ * million_macs() * c_.sustained_million_macs + loaded * c_.megabyte_moved) / sms;
        const double by_memory = bounded_by({loaded * c_.l2_megabyte, (operands + outputs) * c_.dram_megabyte});

        double time = 0;
        if (t_.ping_pong) {
            const double hidden = c_.hidden * epilogue;
            time = bounded_by({tile + (turns - 1) * bounded_by({tile, (tile + hidden) / 2}), by_power, by_memory}) +
                   epilogue;
        } else if (t_.persistent) {
            const double pauses = (turns - 1) * epilogue;
            time = bounded_by({turns * tile + pauses, by_power + pauses, by_memory}) + epilogue;
        } else {
            const double together = waves(plan_.kernel->blocks_per_sm),
                         is_crowded = plan_.kernel->blocks_per_sm > 1 && blocks_ < 2 * sms ? 1 : 0;
            time = bounded_by({turns * steps_ * multiply_time(), together * tile * (1 + c_.crowding * is_crowded),
                               by_power, by_memory}) +
                   together * (epilogue + c_.wave + c_.cluster_split * (plan_.cluster_splits - 1));
        }
        if (plan_.global_splits > 1)
            time +=
                c_.global_split + c_.partial_megabyte * plan_.global_splits * batches_ * m_ * n_ * sizeof(float) / 1e6;
        const double repacked = (plan_.repacks_a(problem_) ? m_ * traits_.a_bytes : 0) +
                                (plan_.repacks_b(problem_) ? n_ * traits_.b_bytes : 0);
        return c_.launch + time +
               (repacked > 0 ? c_.launch + batches_ * k_ * repacked / 1e6 * c_.repacked_megabyte : 0);
    }

private:
    [[nodiscard]] double waves(int blocks_per_sm) const {
        const int cluster = plan_.cluster_blocks() * plan_.cluster_splits;
        return std::ceil(blocks_ / cluster / static_cast<double>(resident_clusters(device_, cluster, blocks_per_sm)));
    }

    /// In 16-bit terms.
    [[nodiscard]] double million_macs() const {
        const double rate = (t_.native_fp8 ? 2 : 1) * (t_.main_loop == abi::MainLoop::mma ? 0.5 : 1);
        const double extra = (t_.promotes ? c_.promotion : 0) + (traits_.has_scales ? c_.scales : 0);
        return 1e-6 * t_.tile_m * t_.tile_n * t_.tile_k / rate * (1 + extra);
    }

    [[nodiscard]] double multiply_time() const {
        return million_macs() * c_.million_macs * (1 + c_.narrow_columns / (t_.swap_operands ? t_.tile_m : t_.tile_n));
    }

    [[nodiscard]] double step_megabytes() const {
        return 1e-6 * t_.tile_k *
               (std::min<double>(t_.tile_m, m_) * traits_.a_bytes / t_.cluster_n +
                std::min<double>(t_.tile_n, n_) * traits_.b_bytes / t_.cluster_m);
    }

    [[nodiscard]] double step_time() const {
        const bool is_lone = t_.promotes && plan_.kernel->threads <= 256 && t_.main_loop == abi::MainLoop::wgmma;
        const double covered = static_cast<double>(cover_.clusters_m) * t_.cluster_m * t_.tile_m;
        const bool box_shrinks = t_.cluster_n == 1 && m_ < t_.tile_m;
        const double missing = std::min<double>(covered - m_ - (box_shrinks ? t_.tile_m - m_ : 0), t_.tile_m);
        return bounded_by({multiply_time() + (is_lone ? c_.lone_promotion : 0), c_.step + missing * c_.missing_row,
                           step_megabytes() * c_.block_megabyte});
    }

    [[nodiscard]] double epilogue_time() const {
        const double arithmetic = problem_.epilogue_cost * c_.thousand_instructions,
                     slow_stores = problem_.out_is_aligned ? 0 : c_.thousand_unaligned;
        if (!t_.persistent)
            return 1e-3 * std::min<double>(t_.tile_m, m_) * t_.tile_n * (c_.thousand_gathered + arithmetic);
        return 1e-3 * t_.tile_m * t_.tile_n *
               ((c_.thousand_outputs + arithmetic) * (t_.unrolls_epilogue ? 1 : c_.rolled) + slow_stores);
    }

    const Problem &problem_;
    const abi::ContractionTraits &traits_;
    const Plan &plan_;
    const abi::ContractionTiling &t_;
    const sylvite_device &device_;
    const Costs &c_;
    const Coverage cover_;
    const double m_, n_, k_, batches_, steps_, blocks_;
};

} // namespace

long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm) {
    // A cluster lies within one group of 12 to 18 multiprocessors, so larger ones leave some idle.
    const double usable = cluster_blocks <= 2 ? 1 : blocks_per_sm == 1 && cluster_blocks == 6 ? 0.78 : 0.91;
    return std::max(static_cast<int>(usable * device.multiprocessors * blocks_per_sm / cluster_blocks), 1);
}

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device) {
    return Estimate(problem, traits, plan, device, Costs()).total();
}

} // namespace sylvite::runtime
