// Which tile a block takes next, and over which steps of keys.
#pragma once
#include "chain/tiles.cuh"

using sylvite::abi::SplitTile;

struct KeyWork {
    KeyRange seen, whole;
    int first_key, steps;
    const StepKind *kinds; // From its first step on, if they were surveyed.
};

struct alignas(16) Work {
    RowTile tile; // It has no rows once the block is done.
    int slot;     // For its partial sums, or -1 if it has the whole tile.
    KeyWork keys;
};

/// Where a block's share of all the tiles' steps starts.
struct Share {
    SplitTile unfinished; // Only the first thread touches it.
    int tile, skipped;
    int warp_totals[16];
};

template <class Algorithm, int step_keys>
class ChainScheduler {
public:
    INLINE ChainScheduler(const RowTiles<Algorithm> &tiles, Share &share) : tiles(tiles), p(tiles.p), share(share) {}

    /// The whole block calls this first. Lengths may lie in memory, so only the device can add them up.
    template <int threads>
    INLINE void start() {
        if (Algorithm::loads_bounds || tiles.group_starts() || p.survey.kinds || p.counter) wait_for_previous_kernel();
        batch_tiles = tiles.batch_tiles();
        if (!p.split.tiles) return;
        if (threadIdx.x == 0) share.unfinished = {};
        const int repeats = p.split.repeats.value;
        const int count = batch_tiles * p.split.repeats.divide(p.rows.batches), each = divide_up(count, threads);
        const int first = min(int(threadIdx.x) * each, count), end = min(first + each, count);
        int own = 0, steps = 0;
#pragma unroll 1
        for (int i = first; i < end; i++) {
            steps = likely_steps(tile_at(place_in_order(i * repeats)));
            own += steps * repeats;
        }
        int through = own;
        EACH (bit, 5) {
            const int earlier = __shfl_up_sync(~0u, through, 1 << bit);
            if (lane_index() >= 1 << bit) through += earlier;
        }
        if (lane_index() == 31) share.warp_totals[threadIdx.x / 32] = through;
        __syncthreads();
        const int of_warp = lane_index() < threads / 32 ? share.warp_totals[lane_index()] : 0;
        const auto add = [](int a, int b) { return a + b; };
        const int total = fold_lanes(of_warp, 32, add);
        through += fold_lanes(lane_index() < threadIdx.x / 32 ? of_warp : 0, 32, add);
        block_steps = divide_up(total, gridDim.x);
        const int start = blockIdx.x * block_steps;
        if (start >= through - own && start < through) {
            int tile = (end - 1) * repeats, skipped = start - through + steps * repeats;
#pragma unroll 1
            for (; skipped < 0; skipped += steps * repeats) {
                tile -= repeats;
                steps = likely_steps(tile_at(place_in_order(tile)));
            }
            share.tile = tile + u32(skipped) / steps;
            share.skipped = u32(skipped) % steps;
        }
        __syncthreads();
        steps_left = min(block_steps, total - start);
        position = share.tile;
        skipped = share.skipped;
    }

    /// A whole warp calls this. Its lanes may share `work`, which spares their registers.
    INLINE bool next(Work &work, bool writes) {
        RowTile tile;
        int likely = 1, begin = 0, end = 1, slot = -1;
        if (p.split.tiles) {
            if (steps_left <= 0) {
                wait_for_previous_kernel();
                if (threadIdx.x == 0) reinterpret_cast<SplitTile *>(p.split.tiles)[blockIdx.x] = share.unfinished;
                return false;
            }
            const Place place = place_in_order(position);
            tile = tile_at(place);
            likely = likely_steps(tile);
            begin = skipped;
            end = min(likely, begin + steps_left);
            slot = begin > 0 ? int(blockIdx.x) : end < likely ? int(gridDim.x + blockIdx.x) : -1;
            if (begin == 0 && end < likely && threadIdx.x == 0)
                share.unfinished = {place.batch, place.index, tile.rows, divide_up(likely - end, block_steps)};
            steps_left -= end - begin;
            skipped = 0;
            position++;
        } else {
            const int index = draw();
            if (index >= batch_tiles * p.rows.batches) return false;
            tile = tile_by_length(index);
        }
        if (writes) {
            work.tile = tile;
            work.slot = slot;
        }
        const KeyWork keys = find_steps(tile, begin, end, likely);
        if (writes) work.keys = keys;
        return true;
    }

private:
    struct Place {
        int batch, index;
    };

    INLINE RowTile tile_at(Place place) const { return tiles.tile(place.batch, place.index); }

    /// Tiles that repeat one another's steps come together, so that only the first needs counting.
    INLINE Place place_in_order(int order) const {
        const int distinct = p.split.repeats.divide(order), repeats = p.split.repeats.value;
        const int outer = batch_tiles == 1 ? distinct : u32(distinct) / batch_tiles;
        return {order + (outer - distinct) * repeats, distinct - outer * batch_tiles};
    }

    /// Within a band of batches the last tiles go first, since masks mostly let later rows see more.
    INLINE RowTile tile_by_length(u32 index) const {
        const u32 first_batch = index / (p.band * batch_tiles) * p.band, in_band = index - first_batch * batch_tiles;
        const u32 batches = min(u32(p.band), p.rows.batches - first_batch), from_end = in_band / batches;
        return tiles.tile(first_batch + in_band - from_end * batches, batch_tiles - 1 - from_end);
    }

    /// Without a counter, every other round runs backwards, which evens out falling lengths.
    INLINE int draw() {
        const int round = position++;
        if (round == 0 || !p.counter) return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
        const int drawn = lane_index() == 0 ? atomicAdd(reinterpret_cast<int *>(p.counter), 1) : 0;
        return gridDim.x + hoisted(drawn);
    }

    /// From the tile's first and last rows. It need only be the same in every block.
    INLINE int likely_steps(const RowTile &tile) const {
        const KeyRange first = tiles.visible(tiles.row(tile, 0)), last = tiles.visible(tiles.row(tile, tile.rows));
        // Where blocks take several tiles, each one's ends last about as long as a step.
        const int ends = batch_tiles * p.rows.batches > gridDim.x;
        return max(max(first.end, last.end) - min(first.begin, last.begin) - 1, 0) / step_keys + 1 + ends;
    }

    /// Takes the part of the tile's steps that lies from `begin` to `end` out of `parts`.
    INLINE KeyWork find_steps(const RowTile &tile, int begin, int end, int parts) const {
        KeyWork work = {};
        tiles.bound(tile, work.seen, work.whole);
        work.first_key = tiles.first_key(work.seen);
        const int steps = work.seen.end > work.seen.begin ? (work.seen.end - work.first_key - 1) / step_keys + 1 : 0;
        if (steps != parts) {
            const auto scaled = [&](int part) {
                return part == parts ? steps : min(int(float(part) / parts * steps), steps);
            };
            begin = scaled(begin);
            end = scaled(end);
        }
        if (Algorithm::has_pointwise_mask && p.survey.kinds) {
            const StepKind *kinds = tiles.kinds_of(tile);
            trim(kinds, begin, end);
            work.kinds = begin < end ? kinds + begin : nullptr;
        } else if (Algorithm::has_pointwise_mask && p.has_pointwise_mask) {
            work.whole.end = 0;
        }
        // A tile with no key takes one step past the last, which is all zeros and all masked.
        work.first_key = begin < end ? work.first_key + begin * step_keys : p.keys;
        work.steps = max(end - begin, 1);
        return work;
    }

    static INLINE void trim(const StepKind *kinds, int &begin, int &end) {
        int first = end, last = begin - 1;
#pragma unroll 4
        for (int step = begin + lane_index(); step < end; step += 32) {
            if (kinds[step] == StepKind::skipped) continue;
            first = min(first, step);
            last = step;
        }
        begin = fold_lanes(first, 32, minimum<int>);
        end = fold_lanes(last, 32, maximum<int>) + 1;
    }

    const RowTiles<Algorithm> tiles;
    const ChainParams &p;
    Share &share;
    int batch_tiles;
    int position = 0; // The round, or with splits the tile.
    int skipped = 0, steps_left = 0, block_steps = 0;
};

struct alignas(16) KeyStep {
    int key;
    u32 is_partial, is_last;
};

/// The steps of a block's work that are not skipped. A whole warp walks them, from the last key back: masks mostly cut
/// the last step, and biases mostly favour it, so the slower steps fall together.
template <class Algorithm, int step_keys>
class KeySteps {
public:
    INLINE explicit KeySteps(const KeyWork &work)
        : whole(work.whole), first_key(work.first_key), kinds(work.kinds), index(work.steps - 1) {}

    INLINE bool has_step() const { return index >= 0; }

    INLINE KeyStep next() {
        bool is_whole = true;
        if (Algorithm::has_pointwise_mask && kinds) {
            for (u32 live = 0; live == 0;) {
                const StepKind kind = kinds[max(index - lane_index(), 0)];
                live = __ballot_sync(~0u, kind != StepKind::skipped);
                index -= live ? __ffs(live) - 1 : 32;
                is_whole = __ballot_sync(~0u, kind == StepKind::whole) & live & -live;
            }
        }
        const int key = first_key + index * step_keys;
        return {key, !is_whole || key < whole.begin || key > whole.end - step_keys, index-- == 0};
    }

private:
    KeyRange whole;
    int first_key;
    const StepKind *kinds;
    int index;
};
