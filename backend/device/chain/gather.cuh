// Gathers the queries, keys and values of one block's work. Keys that no row of the tile sees are not read, since they
// may hold anything.
#pragma once
#include "chain/row_gatherer.cuh"

template <class Algorithm, class Shape, int warps>
class ChainGatherer {
    using Queries = typename Algorithm::Queries;
    using Keys = typename Algorithm::Keys;
    using Values = typename Algorithm::Values;
    using OfQueries = RowGatherer<Queries, Shape::rows, Shape::size, warps>;
    using OfKeys = RowGatherer<Keys, Shape::keys, Shape::size, warps>;
    using OfValues = RowGatherer<Values, Shape::keys, Shape::value_size, warps>;

public:
    /// What a step's keys and values load to find their places, such as pages.
    struct Indices {
        typename Algorithm::KeyIndices of_pass[OfKeys::passes];
    };
    struct Places {
        typename OfKeys::Addresses keys;
        typename OfValues::Addresses values;
    };

    /// The tiles' first columns are these.
    INLINE ChainGatherer(const RowTiles<Algorithm> &tiles, int warp, int first_depth = 0, int first_column = 0)
        : tiles(tiles), warp(warp), first_depth(first_depth), first_column(first_column) {}

    INLINE ChainGatherer &start(const Work &work) {
        first_row = tiles.row(work.tile, 0);
        row_indices = tiles.algorithm.row_indices(first_row);
        seen = work.keys.seen;
        return *this;
    }

    INLINE bool load_queries(u8 *to, const RowTile tile) const {
        const auto &args = tiles.algorithm.args;
        const auto source_of = [&](int row) { return Source{tiles.row(tile, row), 0, true}; };
        const auto address_of = [&](const Source &own, int) { return Queries::address(args, own.row, 0, {}, {}); };
        return OfQueries::load(args, to, tile.rows, {first_depth, tiles.p.size}, warp,
                               OfQueries::locate(args, first_depth, warp, source_of, address_of), source_of);
    }

    /// Only issues its loads. They return after the copies before them, so `locate` should come a step later.
    INLINE Indices look_up(int key) const {
        Indices indices;
        EACH (pass, OfKeys::passes)
            indices.of_pass[pass] =
                tiles.algorithm.key_indices(first_row, from(key)(OfKeys::own_row(warp, pass)).key, row_indices);
        return indices;
    }

    INLINE Places locate(int key, const Indices &indices) const {
        const auto &args = tiles.algorithm.args;
        return {OfKeys::locate(args, first_depth, warp, from(key),
                               [&](const Source &own, int pass) { return address<Keys>(own, indices.of_pass[pass]); }),
                OfValues::locate(args, first_column, warp, from(key), [&](const Source &own, int pass) {
                    return address<Values>(own, indices.of_pass[pass]);
                })};
    }
    INLINE bool load_keys(u8 *to, int key, const Places &places) const {
        const auto &args = tiles.algorithm.args;
        OfKeys::prefetch(args, tiles.p.size - first_depth, places.keys);
        OfValues::prefetch(args, tiles.p.value_size - first_column, places.values);
        return OfKeys::load(args, to, Shape::keys, {first_depth, tiles.p.size}, warp, places.keys, from(key));
    }
    INLINE bool load_values(u8 *to, int key, const Places &places) const {
        return OfValues::load(tiles.algorithm.args, to, Shape::keys, {first_column, tiles.p.value_size}, warp,
                              places.values, from(key));
    }

    /// Gives the source of each row of a step that starts at the key `first`.
    INLINE auto from(u32 first) const {
        return [this, first](int row) {
            const u32 key = first + row;
            return Source{first_row, int(min(key, u32(tiles.p.keys - 1))),
                          key >= u32(seen.begin) && key < u32(seen.end)};
        };
    }

private:
    template <class Reader>
    INLINE auto *address(const Source &source, const typename Algorithm::KeyIndices &key_indices) const {
        return Reader::address(tiles.algorithm.args, source.row, source.key, row_indices, key_indices);
    }

    const RowTiles<Algorithm> tiles;
    const int warp, first_depth, first_column;
    Row first_row = {}; // All the tile's rows read the same keys and values.
    typename Algorithm::RowIndices row_indices = {};
    KeyRange seen = {};
};
