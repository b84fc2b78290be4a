#include "planning/cost_model.h"

#include <algorithm>
#include <cmath>

namespace sylvite::planning {
namespace {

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
          n_(static_cast<double>(problem.n * traits.products)), k_(static_cast<double>(problem.k)),
          batches_(static_cast<double>(problem.batches)), steps_(static_cast<double>(cover_.steps_per_split)),
          blocks_(static_cast<double>(cover_.cluster_tiles) * plan.cluster_blocks() * plan.cluster_splits *
                  plan.global_splits) {}

    [[nodiscard]] double total() const {
        return c_.launch * (t_.device_maps ? 2 : 1) + (cluster_size() > 1 ? c_.cluster : 0) +
               (t_.width_is_m() ? c_.transposed_launch : 0) + tiles_time() + global_split_time() + repack_time();
    }

private:
    [[nodiscard]] int cluster_size() const { return plan_.cluster_blocks() * plan_.cluster_splits; }

    [[nodiscard]] double waves(int blocks_per_sm) const {
        return std::ceil(blocks_ / cluster_size() /
                         static_cast<double>(resident_clusters(device_, cluster_size(), blocks_per_sm)));
    }

    [[nodiscard]] double tiles_time() const {
        const double turns = waves(1), tile = steps_ * step_time(), epilogue = epilogue_time();
        const double shared_limit = bounded_by({power_time(), memory_time()});
        if (t_.ping_pong || t_.main_loop == abi::MainLoop::tcgen05) {
            const double later_tile = bounded_by({tile, (tile + c_.hidden * epilogue) / 2});
            return bounded_by({tile + (turns - 1) * later_tile, shared_limit}) + 2 * epilogue;
        }
        if (plan_.is_persistent()) {
            const double pauses = (turns - 1) * (c_.tile + epilogue * (t_.defers_outputs ? c_.deferred : 1));
            return bounded_by({turns * tile + pauses, power_time() + pauses, memory_time()}) + epilogue;
        }
        const bool shares = plan_.kernel->blocks_per_sm > 1;
        const double together = waves(plan_.kernel->blocks_per_sm);
        const double sharing = turns * steps_ * bounded_by({multiply_time(), step_megabytes() * c_.block_megabyte});
        const double alone = together * tile * (shares && turns <= 2 ? 1 + c_.crowding : 1);
        return bounded_by({std::max(sharing, alone), shared_limit}) + together * (epilogue + exchange_time()) +
               (together - 1) * c_.wave - (shares && turns == 1 ? c_.early_start : 0);
    }

    /// In 16-bit terms. The untested instructions are taken at their makers' word, as twice as fast.
    [[nodiscard]] double million_macs(double narrow_columns) const {
        const double rate =
            (t_.native_fp8 ? 2 : 1) * (t_.multiplies_by_warp() ? 0.5 : 1) * (plan_.kernel->is_untested ? 2 : 1);
        const double scales = t_.width_is_m() ? c_.column_scales : c_.scales;
        const double extra =
            (t_.promotes ? c_.promotion : 0) + (traits_.has_scales ? scales : 0) + narrow_columns / columns();
        return 1e-6 * plan_.tile_m() * plan_.tile_n() * t_.tile_k / rate * (1 + extra);
    }

    [[nodiscard]] double columns() const { return t_.swap_operands ? plan_.tile_m() : plan_.tile_n(); }
    [[nodiscard]] double rows_used() const { return std::min<double>(plan_.tile_m(), m_); }
    [[nodiscard]] double multiply_time() const { return million_macs(c_.narrow_columns) * c_.million_macs; }

    /// What reaches one block, or with `from_l2` what it asks for itself.
    [[nodiscard]] double step_megabytes(bool from_l2 = false) const {
        const double a = rows_used() * traits_.a_bytes, b = std::min<double>(plan_.tile_n(), n_) * traits_.b_bytes;
        const bool straddles = problem_.b == Layout::k_major && problem_.k * traits_.b_bytes % 128 != 0;
        return 1e-6 * t_.tile_k *
               (from_l2 ? (a / plan_.cluster_n + b / plan_.cluster_m) * (straddles ? 1 + c_.unaligned_lines : 1)
                        : a + b);
    }

    [[nodiscard]] double power_time() const {
        return blocks_ * steps_ *
               (million_macs(c_.sustained_narrow_columns) * c_.sustained_million_macs +
                step_megabytes(true) * c_.megabyte_moved) /
               device_.multiprocessors * (t_.ping_pong ? c_.sustained_ping_pong : 1);
    }

    [[nodiscard]] double dram_time() const {
        const double rereads = cover_.clusters_m > 1 ? 1 + c_.dram_reread : 1;
        const double operands = k_ * (m_ * traits_.a_bytes + n_ * traits_.b_bytes * rereads);
        return batches_ * (operands + m_ * n_ * traits_.out_bytes / traits_.products) / 1e6 * c_.dram_megabyte;
    }

    [[nodiscard]] double memory_time() const {
        const double idle = 1 - blocks_ / (waves(1) * device_.multiprocessors);
        return bounded_by({blocks_ * steps_ * step_megabytes(true) * c_.l2_megabyte,
                           dram_time() * (1 + idle * (plan_.is_persistent() ? c_.idle_slots : c_.uneven_blocks))});
    }

    [[nodiscard]] double latency() const {
        return c_.latency + (plan_.cluster_blocks() - 1) * c_.multicast_latency +
               c_.busy_latency * dram_time() / (dram_time() + power_time() + c_.launch);
    }

    [[nodiscard]] double step_time() const {
        const bool is_lone = plan_.kernel->threads <= 256 && t_.main_loop == abi::MainLoop::wgmma;
        const double exposed = !is_lone      ? 0
                               : t_.promotes ? c_.lone_promotion + c_.lone_promotion_column * columns()
                                             : c_.lone_step;
        return bounded_by({multiply_time() + exposed + (traits_.has_scales ? c_.scaled_step : 0), c_.step,
                           step_megabytes() * c_.block_megabyte,
                           latency() / std::max(stages_of(problem_, traits_, plan_).count - c_.stages_in_use, 1.0)});
    }

    [[nodiscard]] double epilogue_time() const {
        const double arithmetic = problem_.epilogue_cost * c_.thousand_instructions / traits_.products,
                     slow_stores = problem_.out_is_aligned ? 0 : c_.thousand_unaligned;
        if (!t_.persistent)
            return 1e-3 * rows_used() * plan_.tile_n() * (c_.thousand_gathered + arithmetic) / plan_.cluster_splits;
        if (t_.width_is_m())
            return c_.transposed_tile + 1e-3 * rows_used() * plan_.tile_n() / plan_.cluster_splits *
                                            ((c_.thousand_transposed / traits_.products + arithmetic) *
                                                 (t_.unrolls_epilogue ? 1 : c_.rolled) +
                                             slow_stores);
        return (t_.widest() - plan_.width) * c_.idle_columns +
               1e-3 * plan_.tile_m() * plan_.tile_n() *
                   ((c_.thousand_outputs / traits_.products + arithmetic) * (t_.unrolls_epilogue ? 1 : c_.rolled) +
                    slow_stores);
    }

    [[nodiscard]] double exchange_time() const {
        if (plan_.cluster_splits == 1) return 0;
        return c_.cluster_split + c_.each_cluster_split * plan_.cluster_splits +
               1e-3 * rows_used() * plan_.tile_n() *
                   (t_.width_is_m() ? c_.thousand_exchanged_by_columns : c_.thousand_exchanged);
    }

    [[nodiscard]] double global_split_time() const {
        if (plan_.global_splits == 1) return 0;
        const double megabytes = batches_ * m_ * n_ * sizeof(float) / 1e6;
        return c_.global_split + plan_.global_splits * (c_.each_global_split + c_.partial_megabyte * megabytes);
    }

    [[nodiscard]] double repack_time() const {
        const double bytes = (plan_.repacks_a(problem_) ? m_ * traits_.a_bytes : 0) +
                             (plan_.repacks_b(problem_) ? n_ * traits_.b_bytes : 0);
        return bytes > 0 ? 2 * c_.launch + batches_ * k_ * bytes / 1e6 * c_.repacked_megabyte : 0;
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
    const int lone_blocks = blocks_per_sm == 1 ? cluster_blocks : 0;
    const double usable = cluster_blocks <= 2 ? 1 : lone_blocks == 3 ? 0.89 : lone_blocks == 6 ? 0.78 : 0.91;
    return std::max(static_cast<int>(usable * device.multiprocessors * blocks_per_sm / cluster_blocks), 1);
}

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device, const Costs &costs) {
    return Estimate(problem, traits, plan, device, costs).total();
}

} // namespace sylvite::planning
