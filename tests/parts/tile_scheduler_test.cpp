#include "tests/parts/drawn_launch.h"
#include "tile/tile_scheduler.cuh"

#include <catch2/catch_test_macros.hpp>

#include <map>

namespace sylvite::parts {
namespace {

TEST_CASE("the dense scheduler deals every step of every tile exactly once") {
    for (unsigned seed = 0; seed < 200; seed++) {
        CAPTURE(seed);
        DrawnLaunch launch(seed, seed % 4 == 0 ? 5000 : 600);
        const std::array batches = {launch.between(1, 3), launch.between(1, 2)};
        launch.problem.batches = 1LL * batches[0] * batches[1];
        abi::SchedulerParams params = dense_tiles(launch.coverage(), launch.traits, launch.plan);
        std::ranges::copy(batches, params.batch);
        gridDim = {static_cast<u32>(launch.between(1, 40) * launch.plan.cluster_blocks()), 1,
                   static_cast<u32>(launch.cluster.splits)};

        std::map<std::array<int, 4>, int> next_step;
        bool is_in_order = true;
        for (blockIdx = {}; blockIdx.z < gridDim.z; blockIdx.z++) {
            for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) {
                for (DenseScheduler<M, N, Cluster, 2, true> tiles(params, {launch.cluster}); tiles.has_tile();
                     tiles.advance()) {
                    const TileCoord at = tiles.coord();
                    if (at.m >= launch.problem.m || at.n >= launch.problem.n || tiles.steps().count == 0) continue;
                    int &next = next_step[{at.m, at.n, at.batch.at[0], at.batch.at[1]}];
                    is_in_order &= tiles.steps().first == next;
                    next += tiles.steps().count;
                }
            }
        }
        std::map<std::array<int, 4>, int> expected;
        for (int m = 0; m < launch.problem.m; m += launch.plan.width)
            for (int n = 0; n < launch.problem.n; n += N::size)
                for (int batch = 0; batch < launch.problem.batches; batch++)
                    expected[{m, n, batch % batches[0], batch / batches[0]}] =
                        static_cast<int>(launch.problem.k + 63) / 64;
        REQUIRE(is_in_order);
        REQUIRE(next_step == expected);
    }
}

} // namespace
} // namespace sylvite::parts
