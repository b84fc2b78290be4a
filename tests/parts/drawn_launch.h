// A launch of a 128x128x64 kernel, with drawn sizes, width and cluster.
#pragma once
#include "planning/plan.h"
#include "tile/cluster.cuh"

#include <bit>
#include <random>

namespace sylvite::parts {

using Cluster = BlockCluster<ClusterShape{.m = 4, .n = 2, .may_shrink = true, .splits_k = true}>;
using M = Side<128, 8>;
using N = Side<128>;

struct DrawnLaunch {
    std::mt19937 random;
    abi::KernelRecord kernel{};
    abi::ContractionTraits traits{};
    planning::Problem problem;
    planning::Plan plan;
    abi::ClusterParams cluster{};

    DrawnLaunch(unsigned seed, int longest_side) : random(seed) {
        kernel.contraction = {.main_loop = abi::MainLoop::wgmma, .tile_m = M::size, .tile_n = N::size, .tile_k = 64};
        kernel.contraction.persistent = kernel.contraction.swap_operands = true;
        traits.products = 1;
        traits.a_bytes = traits.b_bytes = traits.out_bytes = 2;
        problem = {between(1, longest_side), between(1, longest_side), between(1, 1000), 1};
        cluster = {between(0, 2), between(0, 1), between(1, 3)};
        plan = {&kernel, 8 * between(1, M::size / 8), 1 << cluster.log2_m, 1 << cluster.log2_n, cluster.splits};
    }
    DrawnLaunch(const DrawnLaunch &) = delete;
    DrawnLaunch &operator=(const DrawnLaunch &) = delete;

    int between(int least, int most) { return least + static_cast<int>(random() % (most - least + 1)); }
    [[nodiscard]] planning::Coverage coverage() const { return {problem, traits, plan}; }
};

} // namespace sylvite::parts
