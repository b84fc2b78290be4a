// A sink for fragments whose rows lie along n. A warp has only 16 of n, too few for a line of the cache, so a
// warpgroup turns its 64 in shared memory together.
#pragma once
#include "tile/output_chunk.cuh"
#include "tile/subtile_layouts.cuh"
#include "tile/tensor_maps.cuh"

struct TransposingStoreShape {
    int blocks;  // A warpgroup's runs of 64 rows in each tile.
    int chunk_n; // The width of a box.
    int round;   // How much of m the warpgroup sends at once.
    int buffers; // How many rounds may be on their way.
};

template <class Output, class Maps, TransposingStoreShape shape>
class TransposingStore {
public:
    using Layout = RowsAlongN<16>;
    using Results = Packed<Output::element_bytes, Layout::size>;
    /// As short as the finest narrowing, so that no box need be cut.
    using Chunk = OutputChunk<typename Output::Element, 8, shape.chunk_n>;
    using Buffers = Chunk[shape.buffers][shape.round / 8][64 / shape.chunk_n];
    static constexpr bool has_tma = true;
    static constexpr int subtiles_per_block = Output::M::size / Layout::columns;
    static constexpr int subtiles = shape.blocks * subtiles_per_block;

    /// `first_row` is this warp's, and `barrier` the warpgroup's own.
    INLINE TransposingStore(Output out, Buffers &buffers, int first_row, int barrier)
        : out(out), buffers(buffers), warp(first_row / 16 % 4), first_row(first_row), barrier(barrier) {
        const int lane = lane_index();
        // Without the shuffle, each round would work this out again.
        matrix_row = __shfl_sync(~0u, int(at(lane / 16, lane % 8, warp * 16 + lane / 8 % 2 * 8) - at(0, 0, 0)), lane);
    }

    /// The part of the next tile that this block stores. It begins with a subtile.
    ColumnRange range;

    static INLINE int column_of(u32 subtile) { return subtile % subtiles_per_block * Layout::columns; }
    INLINE bool uses(u32 subtile) const { return range.holds(column_of(subtile)); }
    /// Where this lane's part of a subtile starts.
    INLINE int first_m(u32 subtile) const { return column_of(subtile) + Layout::lane_column(); }
    INLINE int first_n(u32 subtile, bool) const {
        return first_row + subtile / subtiles_per_block * 64 + Layout::lane_row();
    }
    INLINE int reach_n() const { return Output::N::size; }

    /// A tile's subtiles must come in order, from all four warps.
    template <bool is_usual>
    INLINE void put(const TileCoord &coord, u32 subtile, const Results &results) {
        const int column = column_of(subtile), in_round = u32(column) % shape.round, first = column - in_round;
        if (first >= range.end || first + shape.round <= range.begin) return;
        if (in_round == 0) claim_buffer();
        stage(results, in_round);
        if (in_round + Layout::columns == shape.round || column + Layout::columns == Output::M::size)
            send<is_usual>(coord, first, first_row - warp * 16 + subtile / subtiles_per_block * 64);
    }
    INLINE void put_or_hold(const TileCoord &coord, int subtile, const Results &results) {
        put<true>(coord, subtile, results);
    }
    INLINE void flush() {}
    INLINE void close() { wait_for_tma_stores<0>(); }

private:
    static constexpr int across = 64 / shape.chunk_n, strips = shape.round / 8;

    /// `strip` counts 8 of m.
    INLINE u8 *at(int strip, u32 m, u32 n) const {
        return buffers[current][strip][across == 1 ? 0 : n / shape.chunk_n].at(m, n % shape.chunk_n);
    }

    INLINE void stage(const Results &results, u32 first) const {
        if constexpr (Output::element_bytes == 2) {
            store_matrices<true>(buffers[current][first / 8][0].bytes + matrix_row, results.word);
        } else {
            using Element = typename Output::Element;
            EACH (i, Layout::size)
                *reinterpret_cast<Element *>(
                    at(first / 8 + Layout::column(i) / 8, Layout::lane_column() + Layout::column(i) % 8,
                       warp * 16 + Layout::lane_row() + Layout::row(i))) = results.template get<Element>(i);
        }
    }

    INLINE void claim_buffer() {
        current = current + 1 == shape.buffers ? 0 : current + 1;
        wait_for_tma_stores<shape.buffers - 1>();
        sync_threads(barrier, 128);
    }

    /// The warps take the round's strips in turn.
    template <bool is_usual>
    INLINE void send(const TileCoord &coord, int first_column, int first_n) {
        const int n = coord.n + first_n;
        fence_before_tma();
        sync_threads(barrier, 128);
        // TMA would not stop where a group ends.
        const bool ends_early = Output::is_grouped && first_column + shape.round > range.end && range.end % 8 != 0;
        if ((is_usual ? !Output::scatters : out.p.store == Store::by_tma) && !ends_early) {
            maps.template acquire<1>(out.p, coord.batch);
            if (is_elected_lane()) {
                EACH (i, divide_up(strips, 4)) {
                    const int strip = i * 4 + warp, column = first_column + strip * 8;
                    if (strip < strips && range.holds(column)) store_strip(coord, strip, coord.m + column, n);
                }
                commit_tma_stores();
            }
            __syncwarp();
        } else {
#pragma unroll 1
            for (int i = warp; i < strips * across; i += 4) {
                const int column = first_column + i / across * 8, left = n + i % across * shape.chunk_n;
                if (range.holds(column) && left < out.p.n)
                    buffers[current][i / across][i % across].copy_out(out, coord.batch, coord.m + column, left,
                                                                      min(8, range.end - column),
                                                                      min(shape.chunk_n, out.p.n - left));
            }
            if (Output::is_grouped) commit_tma_stores(); // Buffers are claimed by counting these.
            __syncwarp();
        }
    }

    INLINE void store_strip(const TileCoord &coord, int strip, int m, int n) const {
        const int first_batch = Maps::on_device && out.p.matrix.pointers ? 0 : coord.batch.at[0];
        EACH (i, across)
            tma_store<2 + Output::batch_dims>(
                maps.of(out.p, 0), {{n + i * shape.chunk_n, m, first_batch, coord.batch.at[1], coord.batch.at[2]}},
                buffers[current][strip][i].bytes);
    }

    const Output out;
    Buffers &buffers;
    const int warp, first_row, barrier;
    u32 current = 0;
    int matrix_row; // Where in a subtile's two strips this lane's row of stmatrix lies.
    Maps maps;
};
