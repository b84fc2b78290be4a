#include "compiler/autoscheduler/search_space.h"

namespace sylvite::backend {
namespace {

class Space {
public:
    Space(const Contraction &c, Sm family)
        : k_(128 / std::max(c.a.bytes(), c.b.bytes())), splits_k_(!c.is_ragged()),
          has_neighbours_(!c.neighbours.empty()) {
        blank_.family = family;
        blank_.func = c.output;
    }

    void add_wgmma() {
        for (const auto &[m, n, narrowest] :
             {std::tuple(128, 256, 192), {128, 192, 144}, {256, 128, 96}, {256, 64, 64}}) {
            TensorCoreDirective &d = add(m, n, narrowest);
            (m <= n ? d.cluster_m : d.cluster_n) = 2;
        }
        for (const auto &[n, narrowest] : {std::pair(128, 128), {192, 144}, {64, 64}}) {
            TensorCoreDirective &d = add(128, n, narrowest);
            std::tie(d.ping_pong, d.cluster_m) = std::pair(true, 2);
        }
        for (const auto &[m, n] : {std::pair(64, 128), {128, 128}, {128, 96}, {64, 64}, {128, 64}}) {
            for (const int cluster : {1, 2}) {
                TensorCoreDirective &d = add(m, n, m == 64 ? 32 : 48);
                std::tie(d.cluster_m, d.max_splits) = std::pair(cluster, !splits_k_ ? 1 : cluster == 1 ? 512 / m : 2);
                if (m == 64) d.stages = 1536 / (m + n);
            }
        }
        add_few_rows();
    }

    void add_few_rows() {
        for (const auto &[m, n, stages] :
             {std::tuple(16, 64, 10), {32, 64, 8}, {32, 128, 10}, {64, 128, 8}, {128, 128, 6}}) {
            TensorCoreDirective &d = add(m, n, n);
            std::tie(d.swap_operands, d.stages, d.max_splits) = std::tuple(true, stages, 128);
        }
    }

    /// Their m narrows to fit any number of rows.
    void add_fitted_wgmma() {
        // Neighbours need some of a lone warpgroup's registers.
        for (const auto &[m, ping_pong] : {std::pair(256, false), {192, false}, {has_neighbours_ ? 160 : 192, true}}) {
            TensorCoreDirective &d = add(m, 128, 128);
            std::tie(d.swap_operands, d.narrowest, d.width_step) = std::tuple(true, ping_pong ? 72 : 32, 8);
            std::tie(d.ping_pong, d.max_splits) = std::pair(ping_pong, ping_pong || !splits_k_ ? 1 : 4);
            std::tie(d.cluster_shrinks, d.cluster_m, d.cluster_n) = std::tuple(true, 2, 2);
        }
    }

    /// For few rows, where n can't narrow. These fill the GPU by splitting m and k instead.
    void add_unnarrowed_wgmma() {
        const auto splits = [&](TensorCoreDirective &d, int at_most) {
            d.max_splits = splits_k_ ? at_most : 1;
            std::tie(d.cluster_shrinks, d.cluster_m, d.cluster_n) = std::tuple(true, 2, 2);
        };
        for (const int n : {64, 128}) {
            TensorCoreDirective &d = add(128, n, n);
            std::tie(d.swap_operands, d.narrowest, d.width_step) = std::tuple(true, 16, 8);
            splits(d, 8);
        }
        splits(add(64, 128, 128), 8);
        for (const int n : {96, 128}) splits(add(128, n, n), 4);
    }

    /// Gathering slows a step by as much whatever its tile's n, and clusters share only the other operand. With many
    /// columns it is quicker to copy the rows first.
    void add_gathering_wgmma() {
        for (const auto &[m, n, narrowest] : {std::tuple(128, 256, 192), {256, 64, 64}, {256, 128, 96}})
            shares_b(add(m, n, narrowest));
        for (const int n : {64, 128}) shares_b(add(128, n, n)).ping_pong = true;
        TensorCoreDirective &fitted = shares_b(add(128, 256, 256));
        std::tie(fitted.swap_operands, fitted.narrowest) = std::pair(true, 80);
        for (const auto &[m, n, narrowest] : {std::tuple(128, 128, 48), {64, 128, 32}})
            add(m, n, narrowest).max_splits = splits_k_ ? 512 / m : 1;
        add_few_rows();
        TensorCoreDirective &small = add(64, 64, 32);
        std::tie(small.stages, small.max_splits) = std::pair(12, splits_k_ ? 8 : 1);
        const auto gathering = std::ssize(directives);
        add_wgmma();
        add_fitted_wgmma();
        std::for_each(directives.begin() + gathering, directives.end(),
                      [](TensorCoreDirective &d) { d.repack = true; });
    }

    /// A group ends within a cluster's rows, so its clusters lie along n.
    void add_grouped_wgmma() {
        for (const int cluster : {1, 2}) {
            add(128, 256, 192).cluster_n = cluster;
            TensorCoreDirective &d = add(128, 128, 128);
            std::tie(d.ping_pong, d.cluster_n) = std::pair(true, cluster);
        }
        add(64, 256, 256);
    }

    /// For an epilogue that takes 128 columns of each of two sums.
    void add_wide_wgmma() {
        add(64, 256, 256).max_splits = splits_k_ ? 4 : 1;
        TensorCoreDirective &alternating = add(64, 256, 256);
        std::tie(alternating.ping_pong, alternating.cluster_m) = std::pair(true, 2);
        TensorCoreDirective &few_rows = add(32, 256, 256);
        std::tie(few_rows.swap_operands, few_rows.stages, few_rows.max_splits) = std::tuple(true, 5, 128);
    }

    /// `run` is how many elements of b a thread decodes at once.
    void add_streamed(int run) {
        // A lane has more runs on their way only where they are too quickly decoded to hide a load.
        constexpr int longest_team_k = 256;
        for (const auto &[m, n, warps, teams, runs] : {std::array{8, 128, 8, 1, 2},
                                                       {8, 128, 8, 1, 4},
                                                       {8, 64, 4, 4, 2},
                                                       {8, 256, 8, 1, 1},
                                                       {16, 128, 8, 1, 2},
                                                       {16, 128, 8, 1, 4},
                                                       {16, 256, 8, 1, 1},
                                                       {32, 256, 16, 1, 1},
                                                       {32, 128, 8, 1, 2},
                                                       {64, 128, 8, 1, 1},
                                                       {64, 128, 8, 2, 1},
                                                       {128, 128, 8, 1, 1}}) {
            if (4 * run * runs > longest_team_k) continue;
            TensorCoreDirective &d = add(m, n, n);
            d.tile = {m, n, 4 * run * runs * teams};
            d.warps = {1, warps};
            std::tie(d.streamed, d.warps_k, d.max_splits) = std::tuple(true, teams, splits_k_ ? 32 : 1);
        }
    }

    void add_tcgen05() {
        for (const int n : {256, 128, 64, 32})
            for (const int cluster : {2, 1}) add(128, n, n).cluster_m = cluster;
    }

    void add_mma() {
        for (const auto &[m, n] :
             {std::pair(128, 256), {128, 128}, {128, 64}, {64, 64}, {32, 64}, {16, 64}, {64, 128}, {32, 256}}) {
            for (const int k : {k_, k_ / 2}) {
                TensorCoreDirective &d = add(m, n, n);
                d.tile = {m, n, k};
                if (m <= 64 && splits_k_) d.max_splits = 16;
            }
        }
    }

    std::vector<TensorCoreDirective> directives;

private:
    static TensorCoreDirective &shares_b(TensorCoreDirective &d) {
        std::tie(d.cluster_shrinks, d.cluster_m) = std::pair(true, 2);
        return d;
    }

    TensorCoreDirective &add(int m, int n, int narrowest) {
        TensorCoreDirective &d = directives.emplace_back(blank_);
        d.tile = {m, n, k_};
        if (narrowest < n) d.narrowest = narrowest;
        return d;
    }

    int k_;
    bool splits_k_, has_neighbours_;
    TensorCoreDirective blank_;
};

} // namespace

bool may_stream(const Contraction &c) {
    if (c.a.is_fp8() || c.summed.bounds_k()) return false;
    if (c.b.is_fp8()) return c.is_grouped() && c.b.is_matrix;
    return (!c.b.parts[0].matrix && !c.b.is_gathered) || c.is_grouped();
}

bool keeps_width(const Contraction &c) {
    return c.column_granule() > 16 || c.products() > 1;
}

std::vector<TensorCoreDirective> search_space(const Contraction &contraction, const Readers &readers, Sm family) {
    Space space(contraction, family);
    switch (descriptor_of(family).main_loop) {
    case abi::MainLoop::direct:
    case abi::MainLoop::streamed:
    case abi::MainLoop::mma:
    case abi::MainLoop::tma_mma: space.add_mma(); break;
    case abi::MainLoop::wgmma:
        if (contraction.a.is_gathered || contraction.b.is_gathered) {
            space.add_gathering_wgmma();
        } else {
            space.add_wgmma();
            space.add_fitted_wgmma();
        }
        if (contraction.is_grouped()) space.add_grouped_wgmma();
        if (keeps_width(contraction)) space.add_unnarrowed_wgmma();
        if (contraction.column_granule() > 32) space.add_wide_wgmma();
        break;
    case abi::MainLoop::tcgen05: space.add_tcgen05(); break;
    }
    if (const std::optional<Reader> &b = readers[1]; b && may_stream(contraction)) space.add_streamed(b->run());
    return space.directives;
}

} // namespace sylvite::backend
