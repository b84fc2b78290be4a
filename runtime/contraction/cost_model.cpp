#include "runtime/contraction/cost_model.h"

#include <algorithm>

namespace sylvite::runtime {

long long resident_clusters(const sylvite_device &device, int cluster_blocks, int blocks_per_sm) {
    // A cluster lies within one group of 12 to 18 multiprocessors, so larger ones leave some idle.
    const double usable = cluster_blocks <= 2 ? 1 : blocks_per_sm == 1 && cluster_blocks == 6 ? 0.78 : 0.91;
    return std::max(static_cast<int>(usable * device.multiprocessors * blocks_per_sm / cluster_blocks), 1);
}

double estimate_microseconds(const Problem &problem, const abi::ContractionTraits &traits, const Plan &plan,
                             const sylvite_device &device) {
    const abi::ContractionTiling &t = plan.tiling();
    const Coverage cover(problem, traits, plan);
    const double blocks = double(cover.cluster_tiles) * plan.cluster_blocks() * plan.cluster_splits * plan.global_splits;
    const double waves = double(divide_up((long long)blocks, device.multiprocessors));
    const double tensor = double(t.tile_m) * t.tile_n * t.tile_k / (t.native_fp8 ? 4096 : 2048);
    const double load = t.tile_k * (double(t.tile_m) * traits.a_bytes / t.cluster_n + double(t.tile_n) * traits.b_bytes / t.cluster_m) / 32;
    double cycles = waves * (double(cover.steps_per_split) * std::max(tensor, load) + (t.ping_pong ? 0 : t.tile_m * t.tile_n * (problem.epilogue_cost + 4) / 128.0));
    if (plan.global_splits > 1) cycles += 5000;
    return cycles / 1700 + (plan.repacks_b(problem) ? double(problem.n * problem.k) * 2e-6 : 0) + (plan.repacks_a(problem) ? double(problem.m * problem.k) * 2e-6 : 0);
}

} // namespace sylvite::runtime
