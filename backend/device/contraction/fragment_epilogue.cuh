// The epilogue of persistent kernels. Each warp finishes its sums where they lie, in registers, and sends them out
// through a small buffer of its own, so no warp waits for another.
#pragma once
#include "contraction/terms.cuh"
#include "instructions/tma.cuh"

/// How the matrix instructions leave 16 rows by `Schedule::patch_n` columns in a warp.
struct FragmentLayout {
    static constexpr int size = Schedule::patch_n / 2, run = 2;
    static constexpr int row(int i) { return i / 2 % 2 * 8; }
    static constexpr int column(int i) { return i / 4 * 8 + i % 2; }
};
using FragmentPatch = Patch<FragmentLayout>;

/// Finished outputs on their way to global memory: 16 rows by `Schedule::chunk_n` columns.
struct Chunk {
    static constexpr int row_bytes = Schedule::chunk_n * Algorithm::out_bytes;
    alignas(16) u8 bytes[16 * row_bytes];

    INLINE u8 *at(int row, int column) { return bytes + swizzled<row_bytes>(row, column * Algorithm::out_bytes); }

    INLINE void put(const FragmentPatch::Results &results, int first_column) {
        const int lane = lane_index();
        if constexpr (Algorithm::out_bytes == 2) {
            EACH (i, Schedule::patch_n / 16)
                store_matrices(at(lane % 16, first_column + i * 16 + lane / 16 * 8), results.word + i * 4);
        } else {
            EACH (pair, FragmentLayout::size / 2) {
                u8 *to = at(lane / 4 + FragmentLayout::row(2 * pair),
                            first_column + lane % 4 * 2 + FragmentLayout::column(2 * pair));
                if constexpr (Algorithm::out_bytes == 4) {
                    *reinterpret_cast<uint2 *>(to) = {results.word[2 * pair], results.word[2 * pair + 1]};
                } else {
                    *reinterpret_cast<u16 *>(to) = u16(results.word[pair / 2] >> (pair % 2 * 16));
                }
            }
        }
    }

    /// Stores the first `rows` by `columns`, without TMA.
    INLINE void copy_out(const ContractionParams &p, OutBits *out, int rows, int columns) {
        constexpr int per_vector = 16 / Algorithm::out_bytes, vectors = row_bytes / 16;
        const int lane = lane_index();
        if (p.store != Store::by_element && columns % per_vector == 0) {
            const int column = lane % vectors * per_vector;
#pragma unroll 1
            for (int row = lane / vectors; row < rows && column < columns; row += 32 / vectors)
                *reinterpret_cast<uint4 *>(out + row * p.out.outer_stride + column) =
                    *reinterpret_cast<const uint4 *>(at(row, column));
        } else if (p.out.outer_stride == 1) {
#pragma unroll 1
            for (int column = lane / 16; column < columns && lane % 16 < rows; column += 2)
                out[lane % 16 + column * p.out.inner_stride] = *reinterpret_cast<OutBits *>(at(lane % 16, column));
        } else {
#pragma unroll 1
            for (int column = lane; column < columns; column += 32) {
                OutBits *to = out + column * p.out.inner_stride;
#pragma unroll 2
                for (int row = 0; row < rows; row++, to += p.out.outer_stride)
                    *to = *reinterpret_cast<OutBits *>(at(row, column));
            }
        }
    }
};

/// Sends a warp's outputs. It has `blocks` runs of 16 rows in each tile, 64 rows apart.
template <int blocks>
class ChunkSender {
public:
    static constexpr int patches_per_block = out_tile_n / Schedule::patch_n, patches = blocks * patches_per_block;

    INLINE ChunkSender(const ContractionParams &p, Chunk *buffers, int first_row)
        : p(p), buffers(buffers), first_row(first_row) {}

    /// Where a patch lies in the tile.
    INLINE int row_of(u32 patch) const { return first_row + patch / patches_per_block * 64; }
    static INLINE int column_of(u32 patch) { return patch % patches_per_block * Schedule::patch_n; }

    /// A tile's patches must come in order.
    INLINE void put(const Place &place, u32 patch, const FragmentPatch::Results &results) {
        const u32 column = column_of(patch), in_chunk = column % Schedule::chunk_n;
        const u32 chunk = patch / patches_per_block * chunks_per_block + column / Schedule::chunk_n,
                  in_group = chunk % group;
        if (in_chunk == 0 && in_group == 0) claim_group();
        buffers[current + in_group].put(results, in_chunk);
        const bool ends_chunk =
            in_chunk + Schedule::patch_n == Schedule::chunk_n || column + Schedule::patch_n == out_tile_n;
        if (ends_chunk && (in_group == group - 1 || chunk == chunks - 1)) send(place, chunk - in_group, in_group + 1);
    }

    INLINE void close() {
        if (can_use_tma) wait_for_tma_stores<0>();
    }

private:
    /// A box can't be cut short, so TMA serves only tiles that are whole chunks.
    static constexpr bool can_use_tma = out_tile_n % Schedule::chunk_n == 0;
    static constexpr int chunks_per_block = divide_up(out_tile_n, Schedule::chunk_n),
                         chunks = blocks * chunks_per_block;
    /// Chunks are sent in groups, since each sending costs a fence.
    static constexpr int group =
        Schedule::chunks_per_warp >= chunks ? chunks : at_least(Schedule::chunks_per_warp / 2, 1);
    static constexpr int groups_in_flight = Schedule::chunks_per_warp >= 2 * group ? 2 : 1;

    INLINE void claim_group() {
        if (groups_in_flight == 2) current = group - current;
        if (can_use_tma) wait_for_tma_stores<groups_in_flight - 1>();
        __syncwarp();
    }

    INLINE void send(const Place &place, u32 first_chunk, int count) {
        const auto m_of = [&](int i) { return place.m + first_row + int((first_chunk + i) / chunks_per_block) * 64; };
        const auto column_of = [&](int i) { return int((first_chunk + i) % chunks_per_block) * Schedule::chunk_n; };
        if (__builtin_expect(can_use_tma && p.store == Store::by_tma, can_use_tma)) {
            publish_to_tma();
            __syncwarp();
            if (!is_elected_lane()) return;
            EACH (i, group) {
                const Corner corner = {
                    {place.n + column_of(i), m_of(i), place.batch.at[0], place.batch.at[1], place.batch.at[2]}};
                if (i < count) tma_store<2 + Algorithm::batch_dims>(p.out_map, corner, buffers[current + i].bytes);
            }
            commit_tma_stores();
        } else {
            __syncwarp();
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                const int m = m_of(i), n = place.n + column_of(i);
                buffers[current + i].copy_out(p, out_at(p, place.batch, m, n), min(16, p.m - m),
                                              min(min(Schedule::chunk_n, out_tile_n - column_of(i)), p.n - n));
            }
        }
    }

    const ContractionParams &p;
    Chunk *buffers;
    int first_row;
    u32 current = 0;
};

/// Finishes one tile. `fill(sums, patch, is_constant)` gives a patch its sums.
template <class Sender, class Fill>
INLINE void finish_fragments(const ContractionParams &p, const Arguments &args, const Terms &terms, const Place &place,
                             Sender &sender, RunningMaximum &largest, Fill fill) {
    const auto patch_at = [&](u32 index, bool is_constant) {
        FragmentPatch patch{p, terms, place, sender.row_of(index) + lane_index() / 4,
                            Sender::column_of(index) + lane_index() % 4 * 2};
        fill(patch.sum, index, is_constant);
        return patch;
    };
    if (Algorithm::has_maximum && p.maximum) {
#pragma unroll 1
        for (u32 index = 0; index < Sender::patches; index++)
            Algorithm::fold_maximum(args, patch_at(index, false), largest.value);
    }
    // A long epilogue has registers for all its results only while the sums are few, and its warp is alone on its
    // scheduler.
    constexpr bool has_room =
        Algorithm::is_brief || (Schedule::ping_pong && Sender::patches * FragmentLayout::size * Algorithm::sums <= 128);
    if constexpr (Algorithm::is_light && has_room) {
        // All the arithmetic comes first, with no branch or barrier to keep its loads from overlapping.
        FragmentPatch::Results results[Sender::patches];
        EACH (index, Sender::patches) Algorithm::finish(args, patch_at(index, true), results[index]);
        EACH (index, Sender::patches) sender.put(place, index, results[index]);
    } else {
#pragma unroll(Algorithm::is_light ? Sender::patches : 1)
        for (u32 index = 0; index < Sender::patches; index++) {
            FragmentPatch::Results results;
            Algorithm::finish(args, patch_at(index, Algorithm::is_light), results);
            sender.put(place, index, results);
        }
    }
}
