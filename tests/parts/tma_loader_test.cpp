#include "runtime/contraction/tensor_maps.h"
#include "tests/parts/drawn_launch.h"
#include "tile/tile_scheduler.cuh"
#include "tile/tma_loader.cuh"

#include <catch2/catch_test_macros.hpp>

namespace sylvite::parts {
namespace {

using SixteenBit = Formats<Format<u16>, Format<u16, true>>;
using A = OperandTile<SixteenBit, M, OperandShape{.axis = Axis::m, .k = 64}>;
using B = OperandTile<SixteenBit, N, OperandShape{.axis = Axis::n, .k = 64}>;
constexpr int line_bytes = 128, step = 1;

/// One block's stage. Each line of it is known by the coordinates of its first element.
struct Stage {
    int first_row = 0, arrived_bytes = 0;
    Barrier full;
    std::vector<std::array<int, 2>> lines{A::bytes / line_bytes, {-1, -1}};
};

/// Runs the loader in each block of one cluster, and delivers its copies.
template <class Tile>
std::vector<Stage> load_in_cluster(const DrawnLaunch &launch, const abi::OperandParams &operand,
                                   const abi::MapFields *fields, const abi::SchedulerParams &tiles, int index) {
    static std::array<u8, Tile::bytes> tile;
    std::vector<Stage> stages(launch.plan.cluster_blocks());
    const MapSource<false> maps;
    for (size_t rank = 0; rank < stages.size(); rank++) {
        blockIdx = {static_cast<u32>(index * stages.size() + rank), 0, 0};
        const TileCoord coord = DenseScheduler<M, N, Cluster, 0, false>(tiles, {launch.cluster}).coord();
        stages[rank].first_row = coord.along(Tile::axis);
        issued_copies.clear();
        TmaLoader<Tile, Cluster, MapSource<false>>(operand, {launch.cluster}, maps, coord).with_load([&](auto load) {
            load(tile.data(), step, stages[rank].full);
        });
        for (const IssuedCopy &copy : issued_copies) {
            const int height = static_cast<int>(fields[copy.map - operand.map].box[1]);
            REQUIRE((copy.to - tile.data()) % 1024 == 0); // The swizzle's period.
            for (size_t to = 0; to < stages.size(); to++) {
                if (copy.receivers == 0 ? to != rank : (copy.receivers >> to & 1) == 0) continue;
                stages[to].arrived_bytes += height * line_bytes;
                for (int line = 0; line < height; line++)
                    stages[to].lines.at((copy.to - tile.data()) / line_bytes + line) = {copy.corner.at[0],
                                                                                        copy.corner.at[1] + line};
            }
        }
    }
    return stages;
}

void check_stages(const std::vector<Stage> &stages, const abi::OperandParams &operand, int tile_rows) {
    for (const Stage &stage : stages) {
        REQUIRE(stage.arrived_bytes == stage.full.expected_bytes);
        const int rows = std::min(tile_rows, operand.rows - stage.first_row);
        std::vector<std::array<int, 2>> wanted;
        if (operand.format == 0) {
            for (int row = 0; row < rows; row++) wanted.push_back({step * 64, stage.first_row + row});
            // Rows that lie past the edge by more than the boxes' rounding would be slow.
            REQUIRE(stage.arrived_bytes <= (std::max(rows, 0) + 31) * line_bytes);
        } else {
            for (int row = 0; row < rows; row += 64)
                for (int k = 0; k < 64; k++) wanted.push_back({stage.first_row + row, step * 64 + k});
        }
        REQUIRE(std::equal(wanted.begin(), wanted.end(), stage.lines.begin()));
    }
}

TEST_CASE("each block of a cluster receives its whole tile, and the very bytes that it waits for") {
    for (unsigned seed = 0; seed < 300; seed++) {
        CAPTURE(seed);
        DrawnLaunch launch(seed, 700);
        abi::ContractionParams params{};
        params.k = 4 * 64;
        params.a.rows = static_cast<int>(launch.problem.m);
        params.b.rows = static_cast<int>(launch.problem.n);
        params.a.format = launch.between(0, 1);
        params.b.format = launch.between(0, 1);
        if (params.a.format == 1) launch.plan.width = planning::round_up(launch.plan.width, 64);
        const runtime::Piece all{{}, {launch.problem.m, launch.problem.n, 1, 1, 1}};
        const auto fields = runtime::describe_maps(params, {all, all, all}, launch.traits, launch.plan);
        const abi::SchedulerParams tiles = dense_tiles(launch.coverage(), launch.traits, launch.plan);
        for (int index = 0; index < tiles.cluster_tiles; index++) {
            check_stages(load_in_cluster<A>(launch, params.a, fields.a, tiles, index), params.a, launch.plan.width);
            check_stages(load_in_cluster<B>(launch, params.b, fields.b, tiles, index), params.b, N::size);
        }
    }
}

} // namespace
} // namespace sylvite::parts
