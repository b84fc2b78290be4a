// A sink for fragments whose rows lie along m. Each warp sends its outputs through a small buffer of its own, so no
// warp waits for another.
#pragma once
#include "tile/output_chunk.cuh"
#include "tile/subtile_layouts.cuh"
#include "tile/tensor_maps.cuh"

struct WarpStoreShape {
    int blocks, block_pitch; // A warp's runs of 16 rows in each tile, and how far apart they lie.
    int subtile_width, chunk_n, buffers;
    bool has_window = false; // The output's maps have a dimension more.
    bool defers = false;     // Outputs that find no buffer stay in registers until `flush`.
};

template <class Output, class Maps, WarpStoreShape shape>
class WarpStore {
public:
    using Layout = RowsAlongM<shape.subtile_width>;
    using Results = Packed<Output::element_bytes, Layout::size>;
    using Chunk = OutputChunk<typename Output::Element, 16, shape.chunk_n>;
    using Buffers = Chunk[shape.buffers];
    static constexpr bool has_tma = true;
    static constexpr int subtiles_per_block = Output::N::size / Layout::columns;
    static constexpr int subtiles = shape.blocks * subtiles_per_block;

    INLINE WarpStore(Output out, Buffers &buffers, int first_row) : out(out), buffers(buffers), first_row(first_row) {}

    static INLINE int column_of(u32 subtile) { return subtile % subtiles_per_block * Layout::columns; }
    INLINE bool uses(u32 subtile) const { return column_of(subtile) < out.used_n(); }
    /// Where this lane's part of a subtile starts. One that is not used must not load, so it may lie at the left.
    INLINE int first_m(u32 subtile) const {
        return first_row + subtile / subtiles_per_block * shape.block_pitch + Layout::lane_row();
    }
    INLINE int first_n(u32 subtile, bool loads) const {
        return (loads && !uses(subtile) ? 0 : column_of(subtile)) + Layout::lane_column();
    }
    /// How far along n the subtiles that are used reach.
    INLINE int reach_n() const { return divide_up(out.used_n(), Layout::columns) * Layout::columns; }

    /// A tile's subtiles must come in order.
    template <bool is_usual>
    INLINE void put(const TileCoord &coord, u32 subtile, const Results &results) {
        const u32 column = column_of(subtile), in_chunk = column % shape.chunk_n;
        const u32 chunk = subtile / subtiles_per_block * chunks_per_block + column / shape.chunk_n;
        const u32 in_group = chunk % group;
        const u32 leader = (chunk - in_group) % chunks_per_block;
        if (leader > 0 && leader + group <= chunks_per_block && leader * shape.chunk_n >= out.used_n()) return;
        if (in_chunk == 0 && in_group == 0) claim_group();
        stage(buffers[current + in_group], results, in_chunk);
        const bool ends_chunk =
            in_chunk + Layout::columns == shape.chunk_n || column + Layout::columns == Output::N::size;
        if (ends_chunk && (in_group == group - 1 || chunk == chunks - 1))
            send<is_usual>(coord, chunk - in_group, in_group + 1);
    }

    /// As `put`, by the output's usual store, for a constant `subtile`, which may be deferred.
    INLINE void put_or_hold(const TileCoord &coord, int subtile, const Results &results) {
        if (subtile < first_held) return put<true>(coord, subtile, results);
        held[subtile - first_held] = results;
        held_coord = coord;
        is_holding = true;
    }

    INLINE void flush() {
        if (first_held == subtiles || !is_holding) return;
        EACH (i, subtiles - first_held) put<true>(held_coord, first_held + i, held[i]);
        is_holding = false;
    }

    INLINE void close() {
        flush();
        wait_for_tma_stores<0>();
    }

private:
    static constexpr int chunks_per_block = divide_up(Output::N::size, shape.chunk_n);
    static constexpr int chunks = shape.blocks * chunks_per_block;
    /// Chunks are sent in groups, since each sending costs a fence.
    static constexpr int group = shape.buffers >= chunks ? chunks : at_least(shape.buffers / (shape.defers ? 1 : 2), 1);
    static constexpr int groups_in_flight = shape.buffers >= 2 * group ? 2 : 1;
    static constexpr int first_held = !shape.defers ? subtiles
                                                    : group / chunks_per_block * subtiles_per_block +
                                                          group % chunks_per_block * shape.chunk_n / Layout::columns;

    static INLINE void stage(Chunk &chunk, const Results &results, int first_column) {
        const int lane = lane_index();
        if constexpr (Output::element_bytes == 2) {
            EACH (i, Layout::columns / 16)
                store_matrices<false>(chunk.at(lane % 16, first_column + i * 16 + lane / 16 * 8), results.word + i * 4);
        } else {
            EACH (pair, Layout::size / 2) {
                u8 *to = chunk.at(Layout::lane_row() + Layout::row(2 * pair),
                                  first_column + Layout::lane_column() + Layout::column(2 * pair));
                if constexpr (Output::element_bytes == 4) {
                    *reinterpret_cast<uint2 *>(to) = {results.word[2 * pair], results.word[2 * pair + 1]};
                } else {
                    *reinterpret_cast<u16 *>(to) = u16(results.word[pair / 2] >> (pair % 2 * 16));
                }
            }
        }
    }

    INLINE void claim_group() {
        if (groups_in_flight == 2) current = group - current;
        wait_for_tma_stores<groups_in_flight - 1>();
        __syncwarp();
    }

    template <bool is_usual>
    INLINE void send(const TileCoord &coord, u32 first_chunk, int count) {
        const auto m_of = [&](int i) {
            return coord.m + first_row + int((first_chunk + i) / chunks_per_block) * shape.block_pitch;
        };
        const auto column_of = [&](int i) { return int((first_chunk + i) % chunks_per_block) * shape.chunk_n; };
        // TMA would not stop where a group ends.
        const bool ends_early = Output::is_grouped && m_of(count - 1) + 16 > out.end_m(coord);
        if ((is_usual ? !Output::scatters : out.p.store == Store::by_tma) && !ends_early) {
            maps.template acquire<1 + shape.has_window>(out.p, coord.batch);
            fence_before_tma();
            __syncwarp();
            if (!is_elected_lane()) return;
            EACH (i, group)
                if (i < count && column_of(i) < out.used_n())
                    store_box(coord, m_of(i), column_of(i), buffers[current + i]);
            commit_tma_stores();
        } else {
            __syncwarp();
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                const int m = m_of(i), n = coord.n + column_of(i);
                const int columns = min(min(shape.chunk_n, out.used_n() - column_of(i)), out.p.n - n);
                if (columns > 0)
                    buffers[current + i].copy_out(out, coord.batch, m, n, min(16, out.end_m(coord) - m), columns);
            }
            if (Output::is_grouped) commit_tma_stores(); // Buffers are claimed by counting these.
        }
    }

    /// The output's own edge cuts the boxes of its last tile, and the window those of the others.
    INLINE void store_box(const TileCoord &coord, int m, int column, const Chunk &chunk) const {
        constexpr int rank = 2 + Output::batch_dims + shape.has_window;
        const bool in_window = shape.has_window && out.p.uses_window && coord.n + out.used_n() <= out.p.n;
        const int first_batch = Maps::on_device && out.p.matrix.pointers ? 0 : coord.batch.at[0];
        Corner corner = {{in_window ? column : coord.n + column, m, first_batch, coord.batch.at[1], coord.batch.at[2]}};
        if (shape.has_window) corner.at[rank - 1] = in_window ? u32(coord.n) / (16 / Output::element_bytes) : 0;
        tma_store<rank>(maps.of(out.p, in_window), corner, chunk.bytes);
    }

    const Output out;
    Chunk *buffers;
    int first_row;
    u32 current = 0;
    Maps maps;
    Results held[at_least(subtiles - first_held, 1)];
    TileCoord held_coord;
    bool is_holding = false;
};
