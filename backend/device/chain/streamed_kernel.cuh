// A chain of up to 16 rows, whose time is that of reading the keys. Each warp loads and multiplies its own part of
// every step, and the warps meet only at a tile's ends.
#pragma once
#include "chain/gather.cuh"
#include "chain/merge.cuh"
#include "chain/streamed_folds.cuh"
#include "chain/streamed_multiplier.cuh"
#include "tile/ring.cuh"

template <class Shape, class Algorithm>
class StreamedChain {
public:
    static INLINE void run(const ChainParams &p, const Algorithm &algorithm) {
        let_next_kernel_start();
        StreamedChain chain({p, algorithm}, shared_memory_as<Shared>());
        wait_for_previous_kernel();
        chain.stream();
    }

private:
    static constexpr int warps = sylvite::abi::streamed_chain_warps, stages = Shape::key_stages;

    /// A warp's part of a step.
    struct Slice : Shape {
        static constexpr int keys = Shape::keys / warps;
    };
    using Gatherer = ChainGatherer<Algorithm, Slice, 1>;
    using Multiplier = StreamedMultiplier<Algorithm, Slice>;
    using Folds = StreamedFolds<Algorithm, Slice::keys>;

    /// What a stage holds. A warp's part of a step has no keys if it lies wholly past the tile's last.
    enum class Content : u32 { queries, keys, no_keys, end };
    struct alignas(16) Item {
        int key;
        u32 is_partial, is_last;
        Content content;
    };

    struct Shared {
        u8 buffers[warps][stages][Shape::stage_bytes];
        typename Multiplier::Queries queries;
        Work works[warps][stages]; // A tile takes at least two stages, so these suffice.
        Item items[warps][stages];
        Share share;
    };
    static_assert(sizeof(Shared) <= Shape::shared_bytes);

    INLINE StreamedChain(const RowTiles<Algorithm> &tiles, Shared &shared)
        : tiles(tiles), shared(shared), warp(warp_index()), scheduler(tiles, shared.share), loader(tiles, 0),
          folds(tiles) {}

    /// Each round fills a stage, looks up the next one's keys, and then takes the oldest. Loads thus run on
    /// across the tiles' ends.
    INLINE void stream() {
        scheduler.template start<32 * warps>();
        PipelineState filled{stages};
#pragma unroll 1
        for (int round = -1;; round = min(round + 1, stages)) {
            if (round >= 0) {
                fill(filled.index);
                filled.advance();
            }
            if (__all_sync(~0u, coming.content != Content::end)) look_ahead();
            if (round < stages - 1) continue;
            wait_for_copies<stages - 1>();
            __syncwarp();
            const Item item = shared.items[warp][filled.index];
            if (__all_sync(~0u, item.content == Content::end)) return;
            take(item, filled.index);
            __syncwarp();
        }
    }

    INLINE void look_ahead() {
        if (__all_sync(~0u, coming.is_last)) {
            loading.advance();
            const bool has_work = scheduler.next(shared.works[warp][loading.index], lane_index() == 0);
            __syncwarp();
            coming = {0, 0, 0, has_work ? Content::queries : Content::end};
            if (!has_work) return;
            steps = KeySteps<Algorithm, Shape::keys>(shared.works[warp][loading.index].keys);
            loader.start(shared.works[warp][loading.index]);
            return;
        }
        const Work &work = shared.works[warp][loading.index];
        const KeyStep step = steps.next();
        const int key = step.key + warp * Slice::keys;
        coming = {key, step.is_partial, step.is_last, key < work.keys.seen.end ? Content::keys : Content::no_keys};
        indices = loader.look_up(key);
    }

    INLINE void fill(int stage) {
        u8 *const to = shared.buffers[warp][stage];
        if (lane_index() == 0) shared.items[warp][stage] = coming;
        if (__all_sync(~0u, coming.content == Content::keys)) {
            const auto &args = tiles.algorithm.args;
            const auto places = loader.locate(coming.key, indices);
            Multiplier::Keys::load(args, to, tiles.p.size, places.keys.of_pass[0]);
            Multiplier::Values::load(args, to + Multiplier::Keys::bytes, tiles.p.value_size, places.values.of_pass[0]);
        } else if (__all_sync(~0u, coming.content == Content::queries)) {
            loader.load_queries(to, shared.works[warp][loading.index].tile);
        }
        commit_copies();
    }

    INLINE void take(const Item &item, int stage) {
        const u8 *const from = shared.buffers[warp][stage];
        if (__all_sync(~0u, item.content == Content::queries)) {
            taking.advance();
            folds.start(shared.works[warp][taking.index].tile, 0);
            multiplier.start(from, warp, shared.queries);
            return;
        }
        const Work &work = shared.works[warp][taking.index];
        if (__all_sync(~0u, item.content == Content::keys)) {
            const auto &args = tiles.algorithm.args;
            const Gatherer gatherer = Gatherer(tiles, 0).start(work);
            float scores[Slice::keys / 2] = {};
            typename Folds::Weights weights;
            Multiplier::multiply_scores(args, from, tiles.p.size, gatherer.from(item.key), shared.queries, scores);
            folds.weigh(item.key, folds.cut_lanes({item.key, item.is_partial}), false, scores, weights,
                        multiplier.sums);
            multiplier.multiply_values(args, from + Multiplier::Keys::bytes, tiles.p.value_size,
                                       gatherer.from(item.key), weights);
        }
        if (__all_sync(~0u, item.is_last)) finish(work, stage);
    }

    /// The warps' sums meet in the stage that each has just taken, eight rows at a time.
    INLINE void finish(const Work &work, int stage) {
        const auto row_in = [&](int of_warp, int row) {
            return reinterpret_cast<float *>(shared.buffers[of_warp][stage]) +
                   row % 8 * (sylvite::abi::partial_totals + Shape::value_size);
        };
        const auto both = folds.totals();
        __syncwarp();
#pragma unroll 1
        for (int first = 0; __all_sync(~0u, first < work.tile.rows); first += 8) {
            if (const int row = first + lane_index() / 4; row < work.tile.rows) {
                auto own = both.of_row[0];
                if (first > 0) own = both.of_row[1];
                if (lane_index() % 4 == 0) *reinterpret_cast<decltype(own) *>(row_in(warp, row)) = own;
                multiplier.write_sums(first > 0, row_in(warp, row) + sylvite::abi::partial_totals);
            }
            __syncthreads();
#pragma unroll 1
            for (int row = first + warp; row < min(first + 8, work.tile.rows); row += warps)
#pragma unroll 1
                for (int column = 0; column < Shape::value_size; column += sylvite::abi::merged_columns)
                    finish_row(work, row, column + 4 * lane_index(), [&](int part) { return row_in(part, row); });
            __syncthreads();
        }
    }

    template <class PartAt>
    INLINE void finish_row(const Work &work, int row, int column, PartAt part_at) const {
        auto totals = no_totals<Algorithm>();
        float sums[4] = {};
        merge_parts<Algorithm, warps>(warps, part_at, column, column < Shape::value_size, totals, sums);
        if (work.slot < 0) return finish_run(tiles.algorithm, tiles.row(work.tile, row), totals, column, sums);
        float *to = partial_row(tiles.p.split, work.slot, row);
        if (column == 0) *reinterpret_cast<decltype(totals) *>(to) = totals;
        if (column < Shape::value_size)
            *reinterpret_cast<float4 *>(to + sylvite::abi::partial_totals + column) = {sums[0], sums[1], sums[2],
                                                                                       sums[3]};
    }

    const RowTiles<Algorithm> tiles;
    Shared &shared;
    const int warp;
    ChainScheduler<Algorithm, Shape::keys> scheduler;
    PipelineState loading{stages}, taking{stages}; // Among the works.
    KeySteps<Algorithm, Shape::keys> steps{KeyWork{}};
    Item coming = {0, 0, 1, Content::no_keys}; // For the next stage to be filled.
    Gatherer loader;
    typename Gatherer::Indices indices = {};
    Folds folds;
    Multiplier multiplier;
};
