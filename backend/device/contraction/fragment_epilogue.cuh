// The epilogue of persistent kernels. Each warp finishes its sums where they lie, in registers, and sends them out
// through a small buffer of its own, so no warp waits for another.
#pragma once
#include "contraction/output_chunk.cuh"
#include "contraction/tensor_maps.cuh"

/// Word j of a quad's lane i becomes word i of its lane j.
INLINE void transpose_in_quad(u32 (&words)[4]) {
    EACH (stage, 2)
        EACH (low, 4) {
            const int bit = 1 << stage, high = low | bit;
            if (low == high) continue;
            const bool keeps_high = lane_index() & bit;
            const u32 got = __shfl_xor_sync(~0u, keeps_high ? words[low] : words[high], bit);
            words[low] = keeps_high ? got : words[low], words[high] = keeps_high ? words[high] : got;
        }
}

/// How the matrix instructions leave 16 rows by `Schedule::patch_n` columns in a warp.
struct FragmentLayout {
    static constexpr int size = Schedule::patch_n / 2, run = 2;
    static constexpr int row(int i) { return i / 2 % 2 * 8; }
    static constexpr int column(int i) { return i / 4 * 8 + i % 2; }

    /// Loading pairs would take so many requests that L1 could not hold them. So each lane of a quad loads a block of
    /// 8 columns, and they exchange pairs.
    template <class T>
    static constexpr int loaded_run = sizeof(T) == 2 && Schedule::patch_n == 32 ? 8 : run;

    /// `upper` and `lower` are the lane's own first pair, in each of its rows.
    template <class T>
    static INLINE void load_by_quads(const T *upper, const T *lower, T (&to)[size]) {
        EACH (half, 2) {
            Packed<2, 8> pairs = *reinterpret_cast<const Packed<2, 8> *>((half ? lower : upper) + lane_index() % 4 * 6);
            transpose_in_quad(pairs.word);
            EACH (i, 8) to[i / 2 * 4 + half * 2 + i % 2] = pairs.get<T>(i);
        }
    }
};
using FragmentResults = Patch<FragmentLayout>::Results;

INLINE void put_fragments(Chunk &chunk, const FragmentResults &results, int first_column) {
    const int lane = lane_index();
    if constexpr (Algorithm::out_bytes == 2) {
        EACH (i, Schedule::patch_n / 16)
            store_matrices(chunk.at(lane % 16, first_column + i * 16 + lane / 16 * 8), results.word + i * 4);
    } else {
        EACH (pair, FragmentLayout::size / 2) {
            u8 *to = chunk.at(lane / 4 + FragmentLayout::row(2 * pair),
                              first_column + lane % 4 * 2 + FragmentLayout::column(2 * pair));
            if constexpr (Algorithm::out_bytes == 4) {
                *reinterpret_cast<uint2 *>(to) = {results.word[2 * pair], results.word[2 * pair + 1]};
            } else {
                *reinterpret_cast<u16 *>(to) = u16(results.word[pair / 2] >> (pair % 2 * 16));
            }
        }
    }
}

/// Sends a warp's outputs. It has `blocks` runs of 16 rows in each tile, `block_pitch` rows apart.
template <int blocks, int block_pitch>
class ChunkSender {
public:
    static constexpr int patches_per_block = out_tile_n / Schedule::patch_n, patches = blocks * patches_per_block;

    INLINE ChunkSender(const ContractionParams &p, Chunk *buffers, int first_row)
        : p(p), buffers(buffers), first_row(first_row) {}

    /// Where a patch lies in the tile.
    INLINE int row_of(u32 patch) const { return first_row + patch / patches_per_block * block_pitch; }
    static INLINE int column_of(u32 patch) { return patch % patches_per_block * Schedule::patch_n; }

    /// A tile's patches must come in order.
    INLINE void put(const Place &place, u32 patch, const FragmentResults &results) {
        const u32 column = column_of(patch), in_chunk = column % Schedule::chunk_n;
        const u32 chunk = patch / patches_per_block * chunks_per_block + column / Schedule::chunk_n,
                  in_group = chunk % group;
        if (in_chunk == 0 && in_group == 0) claim_group();
        if (column < tile_width(p)) put_fragments(buffers[current + in_group], results, in_chunk);
        const bool ends_chunk =
            in_chunk + Schedule::patch_n == Schedule::chunk_n || column + Schedule::patch_n == out_tile_n;
        if (ends_chunk && (in_group == group - 1 || chunk == chunks - 1)) send(place, chunk - in_group, in_group + 1);
    }

    /// As `put`, but a patch that would have to wait for a buffer stays in registers until `flush`.
    INLINE void put_or_hold(const Place &place, int patch, const FragmentResults &results) {
        if (patch < first_held) return put(place, patch, results);
        held[patch - first_held] = results, held_place = place, is_holding = true;
    }

    INLINE void flush() {
        if (first_held == patches || !is_holding) return;
        EACH (i, patches - first_held) put(held_place, first_held + i, held[i]);
        is_holding = false;
    }

    INLINE void close() {
        flush();
        wait_for_tma_stores<0>();
    }

private:
    static constexpr int chunks_per_block = divide_up(out_tile_n, Schedule::chunk_n),
                         chunks = blocks * chunks_per_block;
    /// Chunks are sent in groups, since each sending costs a fence.
    static constexpr int group = Schedule::chunks_per_warp >= chunks ? chunks
                                 : Schedule::defers_outputs          ? Schedule::chunks_per_warp
                                                                     : at_least(Schedule::chunks_per_warp / 2, 1);
    static constexpr int groups_in_flight = Schedule::chunks_per_warp >= 2 * group ? 2 : 1;
    static constexpr int first_held = !Schedule::defers_outputs
                                          ? patches
                                          : group / chunks_per_block * patches_per_block +
                                                group % chunks_per_block * Schedule::chunk_n / Schedule::patch_n;

    INLINE void claim_group() {
        if (groups_in_flight == 2) current = group - current;
        wait_for_tma_stores<groups_in_flight - 1>();
        __syncwarp();
    }

    INLINE void send(const Place &place, u32 first_chunk, int count) {
        const auto m_of = [&](int i) {
            return place.m + first_row + int((first_chunk + i) / chunks_per_block) * block_pitch;
        };
        const auto column_of = [&](int i) { return int((first_chunk + i) % chunks_per_block) * Schedule::chunk_n; };
        if (__builtin_expect(p.store == Store::by_tma, true)) {
            maps.acquire_output(p, place.batch);
            fence_before_tma();
            __syncwarp();
            if (!is_elected_lane()) return;
            EACH (i, group)
                if (i < count && column_of(i) < tile_width(p))
                    store_box(place, m_of(i), column_of(i), buffers[current + i]);
            commit_tma_stores();
        } else {
            __syncwarp();
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                const int m = m_of(i), n = place.n + column_of(i);
                const int columns = min(min(Schedule::chunk_n, tile_width(p) - column_of(i)), p.n - n);
                if (columns > 0)
                    buffers[current + i].copy_out(p, out_at(p, place.batch, m, n), min(16, p.m - m), columns);
            }
        }
    }

    /// The output's own edge cuts the boxes of its last tile, and the window those of the others.
    INLINE void store_box(const Place &place, int m, int column, const Chunk &chunk) const {
        constexpr int rank = 2 + Algorithm::batch_dims + Schedule::has_window;
        const bool in_window = Schedule::has_window && p.uses_window && place.n + tile_width(p) <= p.n;
        const int first_batch = Schedule::device_maps && p.out.pointers ? 0 : place.batch.at[0];
        Corner corner = {{in_window ? column : place.n + column, m, first_batch, place.batch.at[1], place.batch.at[2]}};
        if (Schedule::has_window) corner.at[rank - 1] = in_window ? u32(place.n) / (16 / Algorithm::out_bytes) : 0;
        tma_store<rank>(maps.of_output(p, in_window), corner, chunk.bytes);
    }

    const ContractionParams &p;
    Chunk *buffers;
    int first_row;
    u32 current = 0;
    MapSource maps;
    FragmentResults held[at_least(patches - first_held, 1)];
    Place held_place;
    bool is_holding = false;
};

/// Whether this tile can load every plane by whole runs, with no test of its edges.
INLINE bool planes_hold_runs(const ContractionParams &p, const Arguments &args, const Place &place) {
    const int width = divide_up(tile_width(p), Schedule::patch_n) * Schedule::patch_n;
    bool all = Algorithm::planes == 0 || place.n + width <= p.n;
    Algorithm::for_each_plane(args, place.batch, [&]<class T>(Plane<T> plane) {
        constexpr int run = FragmentLayout::loaded_run<T>;
        all &= plane.template holds_vectors<run>() && place.n % run == 0;
    });
    return all;
}

/// Finishes one tile. `fill(sums, patch, is_constant)` gives a patch its sums.
template <class Sender, class Fill>
INLINE void finish_fragments(const ContractionParams &p, const Arguments &args, const Terms &terms, const Place &place,
                             Sender &sender, RunningMaximum &largest, Fill fill) {
    const auto patch_at = [&]<bool is_unrolled>(u32 index) {
        // A batch may reach past a narrowed tile, where it must not load.
        const bool is_spare = Algorithm::planes > 0 && Sender::column_of(index) >= tile_width(p);
        Patch<FragmentLayout, is_unrolled> patch{p, terms, place, sender.row_of(index) + lane_index() / 4,
                                                 (is_spare ? 0 : Sender::column_of(index)) + lane_index() % 4 * 2};
        fill(patch.sum, index, is_unrolled);
        return patch;
    };
    const auto rolled_patch = [&](u32 index) { return patch_at.template operator()<false>(index); };
    const auto unrolled_patch = [&](u32 index) { return patch_at.template operator()<true>(index); };
    if (Algorithm::has_maximum && p.maximum) {
#pragma unroll 1
        for (u32 index = 0; index < Sender::patches; index++)
            Algorithm::fold_maximum(args, rolled_patch(index), largest.value);
    }
    // A long epilogue has registers for all its results only while the sums are few, and its warp is alone on its
    // scheduler.
    constexpr bool has_room =
        Algorithm::is_brief || (Schedule::ping_pong && Sender::patches * FragmentLayout::size * Algorithm::sums <= 128);
    constexpr bool loads_much = Algorithm::n_terms > 1 && Sender::patches * FragmentLayout::size > 96;
    constexpr int usually = !has_room || narrows ? 1 : loads_much ? 32 / FragmentLayout::size : Sender::patches;
    // A plane comes from L2, and a batch waits for that only once.
    constexpr int at_once =
        Algorithm::planes > 0 && Schedule::patch_n == 32 ? at_least(usually, 64 / FragmentLayout::size) : usually;
    if (!Algorithm::is_light || !planes_hold_runs(p, args, place)) {
#pragma unroll 1
        for (u32 index = 0; index < Sender::patches; index++) {
            FragmentResults results;
            if (Sender::column_of(index) < tile_width(p)) Algorithm::finish(args, rolled_patch(index), results);
            sender.put(place, index, results);
        }
    } else if constexpr (Algorithm::is_light) {
        // The arithmetic of several patches comes first, with no branch or barrier to keep its loads from overlapping.
        EACH (batch, divide_up(Sender::patches, at_once)) {
            const int first = batch * at_once, count = at_most(at_once, Sender::patches - first);
            FragmentResults results[at_once];
            EACH (i, at_once)
                if (i < count && (at_once > 1 || Sender::column_of(first + i) < tile_width(p)))
                    Algorithm::finish(args, unrolled_patch(first + i), results[i]);
            EACH (i, at_once)
                if (i < count) sender.put_or_hold(place, first + i, results[i]);
        }
    }
}

/// Registers can't be indexed, so a rolled loop picks its patch by a search over constants.
template <int first, int end, class Sums>
INLINE void pick_patch(float (&to)[Algorithm::sums][FragmentLayout::size], const Sums &sums, int patch,
                       bool is_constant) {
    constexpr int per_block = out_tile_n / Schedule::patch_n, middle = (first + end) / 2;
    if constexpr (end - first == 1) {
        EACH (sum, Algorithm::sums)
            EACH (i, FragmentLayout::size) {
                to[sum][i] =
                    sums[first / per_block][sum * out_tile_n / 2 + first % per_block * FragmentLayout::size + i];
                // Without this the search becomes a select over every register.
                if (!is_constant) asm volatile("" : "+f"(to[sum][i]));
            }
    } else if (patch < middle) {
        pick_patch<first, middle>(to, sums, patch, is_constant);
    } else {
        pick_patch<middle, end>(to, sums, patch, is_constant);
    }
}
