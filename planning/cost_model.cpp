#include "planning/cost_model.h"

#include "planning/families.h"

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
          n_(static_cast<double>(problem.n * traits.products)),
          k_(static_cast<double>(problem.k) / static_cast<double>(problem.sharers_of_k)),
          batches_(static_cast<double>(problem.batches)),
          megabytes_per_microsecond_(1e-3 * gigabytes_per_second(device)),
          steps_(static_cast<double>(cover_.steps_per_split)),
          blocks_(static_cast<double>(cover_.cluster_tiles) * plan.cluster_blocks() * plan.cluster_splits *
                  plan.global_splits),
          a_(load_of(problem.m, plan.tile_m(), traits.a_bytes, t_.gathers_a ? 1 : plan.cluster_n,
                     plan.transposes_a(problem), plan.repacks_a(problem))),
          b_(load_of(problem.n * traits.products, plan.tile_n(), traits.b_bytes, t_.gathers_b ? 1 : plan.cluster_m,
                     plan.transposes_b(problem), plan.repacks_b(problem))) {}

    [[nodiscard]] double total() const {
        if (t_.is_direct()) return c_.launch + direct_time() + repack_time();
        if (t_.is_streamed())
            return c_.launch + (cluster_size() > 1 ? c_.cluster : 0) + streamed_time() + exchange_time() +
                   global_split_time();
        return c_.launch * (t_.device_maps ? 2 : 1) + (cluster_size() > 1 ? c_.cluster : 0) +
               (t_.width_is_m() ? c_.transposed_launch : 0) + tiles_time() + global_split_time() + repack_time();
    }

private:
    [[nodiscard]] int cluster_size() const { return plan_.cluster_blocks() * plan_.cluster_splits; }

    [[nodiscard]] double waves(int blocks_per_sm) const {
        const double likely =
            blocks_ / cluster_size() / static_cast<double>(resident_clusters(device_, cluster_size(), blocks_per_sm));
        if (!traits_.is_grouped) return std::ceil(likely);
        // The count of tiles is a guess, so a wave that is just full may well spill over.
        const double doubt = 0.4 * likely / std::sqrt(static_cast<double>(cover_.clusters_m));
        return (std::ceil(likely - doubt) + std::ceil(likely) + std::ceil(likely + doubt)) / 3;
    }

    [[nodiscard]] double tiles_time() const {
        const double turns = waves(1), tile = steps_ * step_time(), epilogue = epilogue_time();
        const double shared_limit = bounded_by({power_time(), memory_time()});
        if (t_.ping_pong || t_.main_loop == abi::MainLoop::tcgen05) {
            const double later_tile = bounded_by({tile, (tile + c_.hidden * epilogue) / 2});
            return bounded_by({tile + (turns - 1) * later_tile, shared_limit}) + c_.last_lone_epilogue * epilogue;
        }
        if (plan_.is_persistent()) {
            const double pauses = (turns - 1) * (c_.tile + epilogue * (t_.defers_outputs ? c_.deferred : 1));
            return bounded_by({turns * tile + pauses, power_time() + pauses, memory_time()}) + epilogue;
        }
        const bool shares = plan_.kernel->blocks_per_sm > 1;
        const double together = waves(plan_.kernel->blocks_per_sm);
        const double sharing = turns * steps_ * bounded_by({multiply_time(), load_time()});
        const double alone = together * tile * (shares && turns <= 2 ? 1 + c_.crowding : 1);
        return bounded_by({std::max(sharing, alone), shared_limit}) + together * (epilogue + exchange_time()) +
               (together - 1) * c_.wave - (shares && turns == 1 ? c_.early_start : 0);
    }

    /// A warp's load takes as long as it touches lines of the cache.
    [[nodiscard]] double direct_time() const {
        const auto lines = [&](double rows, bool is_k_major) {
            const double loads = std::min<double>(k_, t_.tile_k) / 4 * std::ceil(rows / 8);
            return loads * (is_k_major ? std::max(std::min(rows, 8.0) * std::min(k_ / 64, 1.0), 1.0) : 4);
        };
        const double step =
            c_.direct_step + c_.direct_line * (lines(rows_used(), !problem_.a_runs_along_m) +
                                               lines(std::min<double>(t_.tile_n, n_), !problem_.b_runs_along_n));
        const double tile = c_.direct_tile + 1e-3 * rows_used() * std::min<double>(t_.tile_n, n_) * c_.thousand_direct +
                            1e-3 * t_.tile_m * t_.tile_n * problem_.epilogue_cost * c_.thousand_instructions;
        const int warps = device_.multiprocessors * plan_.kernel->blocks_per_sm * plan_.kernel->threads / 32;
        return bounded_by({std::ceil(blocks_ / device_.multiprocessors) * (tile + steps_ * step),
                           std::ceil(blocks_ / warps) * steps_ * c_.direct_latency, dram_time()});
    }

    [[nodiscard]] double streamed_time() const {
        const double multiplying = t_.streams_by_warpgroups
                                       ? c_.million_by_warpgroups + t_.tile_m * c_.million_warpgroup_macs
                                       : t_.tile_m * c_.million_streamed_macs;
        const double decoding = traits_.terms * (c_.million_streamed + multiplying) +
                                (traits_.terms > 1 ? c_.million_split : 0) +
                                (traits_.b_bytes < traits_.a_bytes ? c_.million_streamed_fp8 : 0);
        const double step = 1e-6 * t_.tile_k * (t_.tile_n * decoding + t_.tile_m * traits_.terms * c_.million_staged);
        const double together = waves(plan_.kernel->blocks_per_sm), each = waves(1);
        const double stalls = together * c_.stalled_threads / plan_.kernel->threads;
        const double megabytes = 1e-6 * batches_ * n_ * k_ / traits_.terms * traits_.b_stored_bits / 8;
        const double exchanged = cluster_size() > 1 ? 1e-3 * t_.tile_m * t_.tile_n * cluster_size() : 0;
        return bounded_by({(each + stalls) * steps_ * step, together * steps_ * c_.streamed_latency,
                           c_.dram * megabytes * likely_groups(problem_, traits_) / megabytes_per_microsecond_,
                           megabytes * static_cast<double>(cover_.clusters_m) * 3 * c_.l2_megabyte}) +
               together * c_.streamed_tile + each * exchanged * c_.thousand_streamed_exchanged;
    }

    /// In 16-bit terms. The untested instructions are taken at their makers' word, as twice as fast.
    [[nodiscard]] double million_macs(double narrow_columns) const {
        const double rate = (t_.native_fp8          ? 2
                             : traits_.a_bytes == 4 ? 0.5
                                                    : 1) *
                            (t_.multiplies_by_warp() ? 0.5 : 1) * (plan_.kernel->is_untested ? 2 : 1);
        const double scales = t_.width_is_m() ? c_.column_scales : c_.scales;
        const double extra =
            (t_.promotes ? c_.promotion : 0) + (traits_.has_scales ? scales : 0) + narrow_columns / columns();
        const double gathered = (t_.gathers_a ? rows_used() : 0) + (t_.gathers_b ? plan_.tile_n() : 0);
        return 1e-6 * (rows_multiplied() * plan_.tile_n() * (1 + extra) + gathered * c_.gathered_columns) * t_.tile_k /
               rate;
    }

    [[nodiscard]] double columns() const { return t_.swap_operands ? rows_multiplied() : plan_.tile_n(); }
    [[nodiscard]] double rows_used() const {
        const long long row_tiles = traits_.is_grouped ? cover_.clusters_m * plan_.cluster_m : 1;
        return std::min<double>(plan_.tile_m(), m_ / static_cast<double>(row_tiles));
    }
    /// Where it can, a group's tile takes the narrowest instruction that holds it. Once groups have several, the short
    /// ones wait for their loads, and the blocks end unevenly.
    [[nodiscard]] double rows_multiplied() const {
        if (!traits_.is_grouped || !t_.width_is_m()) return plan_.tile_m();
        const double fitted = std::clamp<double>(rows_used() + t_.width_step / 2.0, t_.narrowest, plan_.tile_m());
        const double lone_share =
            std::min(likely_groups(problem_, traits_) / static_cast<double>(cover_.clusters_m), 1.0);
        return std::lerp(plan_.tile_m() * c_.uneven_tiles, fitted, lone_share * lone_share);
    }
    [[nodiscard]] double multiply_time() const {
        const bool widens = traits_.a_bytes != traits_.b_bytes;
        return million_macs(c_.narrow_columns) * c_.million_macs * (t_.native_fp8 ? c_.fp8_macs : 1) +
               (widens ? 1e-3 * plan_.tile_n() * t_.tile_k * c_.thousand_widened : 0);
    }

    /// An operand's part of one step's loads.
    struct Load {
        double megabytes;     // That reach the block.
        int sharers;          // It asks for its share of those.
        long long line_bytes; // In global memory.
        double overhang;      // The share of a transposed operand's last box that lies past the edge.

        /// Each request counts for more if lines straddle those of the cache, and more again if they straddle sectors.
        [[nodiscard]] double requested(double for_lines, double for_sectors) const {
            return megabytes / sharers *
                   (1 + (line_bytes % 128 != 0 ? for_lines : 0) + (line_bytes % 32 != 0 ? for_sectors : 0));
        }
    };

    [[nodiscard]] Load load_of(long long rows, int tile, int bytes, int sharers, bool is_transposed,
                               bool is_repacked) const {
        const long long loaded = std::min<long long>(tile, is_transposed ? divide_up(rows, 64) * 64 : rows);
        const long long line = is_repacked ? 0 : is_transposed ? rows : problem_.k;
        return {1e-6 * static_cast<double>(loaded * t_.tile_k * bytes), sharers, line * bytes,
                is_transposed && rows <= 128 ? static_cast<double>(-rows & 63) / 64 : 0};
    }

    [[nodiscard]] double l2_megabytes() const {
        return a_.requested(c_.unaligned_lines, c_.unaligned_sectors) +
               b_.requested(c_.unaligned_lines, c_.unaligned_sectors);
    }

    /// For one step's operands to reach a block.
    [[nodiscard]] double load_time() const {
        double time = plan_.cluster_blocks() > 1 ? c_.multicast_step : 0;
        for (const Load &load : {a_, b_}) {
            const double straddling =
                load.requested(c_.unaligned_block_lines, c_.unaligned_block_sectors) - load.requested(0, 0);
            time += (load.megabytes + straddling) * c_.block_megabyte +
                    (load.line_bytes % 32 != 0 ? load.overhang * c_.overhang / load.sharers : 0);
        }
        const double gathered = (t_.gathers_a ? a_.megabytes : 0) + (t_.gathers_b ? b_.megabytes : 0);
        return gathered > 0 ? std::max(time, c_.gathered_step + 1e3 * gathered / 16 * c_.thousand_gathered_vectors)
                            : time;
    }

    [[nodiscard]] double power_time() const {
        const double multiplying = million_macs(c_.sustained_narrow_columns) * c_.sustained_million_macs *
                                   (t_.native_fp8 ? c_.sustained_fp8 : 1);
        return blocks_ * steps_ * (multiplying + l2_megabytes() * c_.megabyte_moved) / device_.multiprocessors *
               (t_.ping_pong ? c_.sustained_ping_pong : 1);
    }

    [[nodiscard]] double dram_time() const {
        const double groups = likely_groups(problem_, traits_);
        const double read_again = std::clamp(static_cast<double>(cover_.clusters_m) - groups, 0.0, groups);
        const double rereads = groups + read_again * c_.dram_reread;
        // What is gathered is often read several times, as by a filter's taps.
        const double operands = k_ * (m_ * traits_.a_bytes / (t_.gathers_a ? 4 : 1) + n_ * traits_.b_bytes * rereads);
        const double megabytes = batches_ * (operands + m_ * n_ * traits_.out_bytes / traits_.products) / 1e6;
        return c_.dram * megabytes / megabytes_per_microsecond_;
    }

    [[nodiscard]] double memory_time() const {
        const double idle = 1 - blocks_ / (waves(1) * device_.multiprocessors);
        return bounded_by({blocks_ * steps_ * l2_megabytes() * c_.l2_megabyte,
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
        return bounded_by({multiply_time() + exposed + (traits_.has_scales ? c_.scaled_step : 0),
                           traits_.a_bytes != traits_.b_bytes ? c_.widened_step : c_.step, load_time(),
                           latency() / std::max(stages_of(problem_, traits_, plan_).count - c_.stages_in_use, 1.0)});
    }

    [[nodiscard]] double epilogue_time() const {
        const double arithmetic = problem_.epilogue_cost * c_.thousand_instructions / traits_.products,
                     slow_stores = problem_.out_is_aligned ? 0 : c_.thousand_unaligned;
        const double together = traits_.column_granule > 1 ? c_.thousand_gathered_together / traits_.products : 0;
        if (!t_.persistent)
            return 1e-3 * rows_used() * plan_.tile_n() * (c_.thousand_gathered + together + arithmetic) /
                   plan_.cluster_splits;
        if (t_.width_is_m())
            return c_.transposed_tile + 1e-3 * rows_used() * plan_.tile_n() / plan_.cluster_splits *
                                            ((c_.thousand_transposed / traits_.products + arithmetic) *
                                                 (t_.unrolls_epilogue ? 1 : c_.rolled) +
                                             slow_stores);
        const double aux_loads = t_.has_aux_operands && t_.ping_pong && t_.narrows() ? c_.thousand_aux : 0;
        return (t_.widest() - plan_.width) * c_.idle_columns +
               1e-3 * plan_.tile_m() * plan_.tile_n() *
                   ((c_.thousand_outputs / traits_.products + arithmetic) * (t_.unrolls_epilogue ? 1 : c_.rolled) +
                    slow_stores + aux_loads);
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
        // A streamed kernel hides the loads of an epilogue that takes columns together, and the second launch can't.
        const int launches = t_.is_streamed() && traits_.column_granule > 1 ? 2 : 1;
        return launches * c_.global_split +
               plan_.global_splits * (c_.each_global_split + c_.partial_megabyte * megabytes);
    }

    [[nodiscard]] double repack_time() const {
        const auto time_for = [&](long long rows, int bytes, bool is_transposed) {
            const long long tiles =
                divide_up(rows, abi::repack_tile_rows) * divide_up(problem_.k * bytes, abi::repack_tile_bytes);
            return 1e-3 * static_cast<double>(tiles) * c_.thousand_repacked_tiles +
                   1e-6 * static_cast<double>(rows * problem_.k * bytes) *
                       (is_transposed ? c_.transposed_megabyte : c_.repacked_megabyte);
        };
        const auto slowness = [&](Layout layout, bool takes_runs) {
            return layout == Layout::computed && !takes_runs ? c_.by_elements : 1;
        };
        const double time =
            (plan_.repacks_a(problem_) ? time_for(problem_.m, traits_.a_bytes, problem_.a_runs_along_m) *
                                             slowness(problem_.a, problem_.a_takes_runs)
                                       : 0) +
            (plan_.repacks_b(problem_)
                 ? time_for(problem_.n * traits_.products, traits_.b_bytes, problem_.b_runs_along_n) *
                       slowness(problem_.b, problem_.b_takes_runs) *
                       (traits_.is_grouped ? static_cast<double>(problem_.groups) : 1)
                 : 0);
        return time > 0 ? c_.repack + batches_ * time : 0;
    }

    const Problem &problem_;
    const abi::ContractionTraits &traits_;
    const Plan &plan_;
    const abi::ContractionTiling &t_;
    const sylvite_device &device_;
    const Costs &c_;
    const Coverage cover_;
    const double m_, n_, k_, batches_, megabytes_per_microsecond_, steps_, blocks_;
    const Load a_, b_;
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
