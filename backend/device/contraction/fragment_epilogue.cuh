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

class FragmentEpilogue {
public:
    /// A box can't be cut short, so TMA serves only tiles that are whole chunks.
    static constexpr bool can_use_tma = out_tile_n % Schedule::chunk_n == 0;

    INLINE FragmentEpilogue(const ContractionParams &p, const Arguments &args, Chunk *chunks)
        : p(p), args(args), chunks(chunks) {}

    /// Finishes the patch whose corner in the tile is (`row`, `column`). A row's patches must come in order.
    template <class Fill>
    INLINE void finish(const Place &place, const Terms &terms, int row, int column, Fill fill_sums) {
        FragmentPatch patch{p, terms, place, row + lane_index() / 4, column + lane_index() % 4 * 2};
        fill_sums(patch.sum);
        FragmentPatch::Results results;
        Algorithm::finish(args, patch, results, largest.value);

        const int in_chunk = column % Schedule::chunk_n;
        if (in_chunk == 0) claim_chunk();
        chunks[current].put(results, in_chunk);
        if (in_chunk + Schedule::patch_n == Schedule::chunk_n || column + Schedule::patch_n == out_tile_n)
            send_chunk(place, row, column - in_chunk);
    }

    INLINE void close() {
        if (can_use_tma) wait_for_tma_stores<0>();
        largest.publish(p);
    }

private:
    INLINE void claim_chunk() {
        if (Schedule::chunks_per_warp > 1) current = (current + 1) % Schedule::chunks_per_warp;
        if (can_use_tma) wait_for_tma_stores<Schedule::chunks_per_warp - 1>();
        __syncwarp();
    }

    INLINE void send_chunk(const Place &place, int row, int column) {
        const int m = place.m + row, n = place.n + column;
        if (can_use_tma && p.store == Store::by_tma) {
            publish_to_tma();
            __syncwarp();
            const Corner corner = {{n, m, place.batch.at[0], place.batch.at[1], place.batch.at[2]}};
            if (is_elected_lane()) tma_store<2 + Algorithm::batch_dims>(p.out_map, corner, chunks[current].bytes);
        } else {
            __syncwarp();
            chunks[current].copy_out(p, out_at(p, place.batch, m, n), min(16, p.m - m),
                                     min(min(Schedule::chunk_n, out_tile_n - column), p.n - n));
        }
    }

    const ContractionParams &p;
    const Arguments &args;
    Chunk *chunks;
    u32 current = 0;
    RunningMaximum largest;
};
