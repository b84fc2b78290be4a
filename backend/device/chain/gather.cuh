// Loads a chain's operands from wherever their printed formulas say. A tile is blocks of 64 columns, each of swizzled
// rows, as TMA leaves it.
#pragma once
#include "chain/scheduler.cuh"
#include "instructions/mma.cuh"
#include "tile/fragment.cuh"

/// Where one row of an operand's tile comes from. It is zeros unless it is live.
struct Source {
    Row row;
    int key;
    bool is_live;
};

/// Each lane finds one row's address, and tells the eight lanes that load it.
template <class Reader, int tile_rows, int tile_size, int warps>
class RowGatherer {
    static constexpr int warp_rows = divide_up(tile_rows, 4 * warps) * 4, passes = divide_up(warp_rows, 32);

public:
    static constexpr bool prefetches = Reader::has_source && !Reader::is_copy;

    /// Of a lane's row in each pass, or 0 if that is not live.
    struct Addresses {
        u64 of_pass[passes];
    };

    /// Even a source that is not live must be in range. With no branch, the passes' loads are in flight together.
    template <class Arguments, class SourceOf>
    static INLINE Addresses locate(const Arguments &args, int first_column, int warp, SourceOf source_of) {
        Addresses addresses;
        EACH (pass, passes) {
            const Source own = source_of(warp * warp_rows + pass * 32 + lane_index());
            const u64 address = u64(Reader::address(args, own.row, own.key) + first_column * Reader::stride(args));
            addresses.of_pass[pass] = address & -u64(own.is_live);
        }
        return addresses;
    }

    /// Takes the columns of `part`. Rows from `rows` on are left as they are. Gives whether any passed through
    /// registers.
    template <class Arguments, class SourceOf>
    static INLINE bool load(const Arguments &args, u8 *tile, int rows, ColumnRange part, int warp, Addresses addresses,
                            SourceOf source_of) {
        const int size = part.end - part.begin, begin = warp * warp_rows, end = min(begin + warp_rows, rows);
        u32 low_bits = 0;
        EACH (pass, passes) low_bits |= addresses.of_pass[pass];
        const bool takes_vectors =
            __all_sync(~0u, Reader::stride(args) == 1 && size % 8 == 0 && low_bits % sizeof(Run) == 0);
        if (Reader::is_copy && takes_vectors) {
            copy(tile, begin, end, size, addresses);
            return false;
        }
#pragma unroll 1
        for (int first = begin; first < end; first += 32) {
            decode(args, tile, first, end, part, addresses.of_pass[0], takes_vectors, source_of);
            EACH (pass, passes - 1) addresses.of_pass[pass] = addresses.of_pass[pass + 1];
        }
        return true;
    }

    /// Rows that pass through registers have few loads in flight, so later ones are brought into L2 first.
    template <class Arguments, class SourceOf>
    static INLINE void prefetch(const Arguments &args, int size, int warp, SourceOf source_of) {
        if (Reader::stride(args) != 1) return;
#pragma unroll 1
        for (int row = warp * 32 + lane_index(); row < tile_rows; row += warps * 32) {
            const Source own = source_of(row);
            if (!own.is_live) continue;
            const Stored *address = Reader::address(args, own.row, own.key);
            for (int first = 0; first < size; first += 128 / sizeof(Stored)) prefetch_to_l2(address + first);
        }
    }

private:
    using Stored = typename Reader::Stored;
    using Run = Packed<sizeof(Stored), 8>;
    static constexpr int blocks = tile_size / 64, quartets = at_most(warp_rows, 32) / 4;

    static INLINE int first_column() { return lane_index() % 8 * 8; }
    static INLINE u8 *place(u8 *tile, int row, int block) {
        return tile + block * tile_rows * 128 + swizzled<128>(row, first_column() * 2);
    }

    static INLINE void copy(u8 *tile, int begin, int end, int size, const Addresses &addresses) {
        const int lane_row = lane_index() / 8;
        const u32 places[2] = {shared_address(place(tile, begin + lane_row, 0)),
                               shared_address(place(tile, begin + lane_row + 4, 0))};
        EACH (quartet, warp_rows / 4) {
            const auto *row = reinterpret_cast<const Stored *>(
                __shfl_sync(~0u, addresses.of_pass[quartet / 8], quartet % 8 * 4 + lane_row));
            EACH (block, blocks) {
                const int column = block * 64 + first_column();
                copy_async_or_clear(places[quartet % 2] + quartet / 2 * 1024 + block * tile_rows * 128, row + column,
                                    row == nullptr || column >= size, 4 * quartet < end - begin);
            }
        }
    }

    static INLINE Run load_elements(const Stored *from, i64 stride, int count) {
        Stored elements[8];
        EACH (i, 8) elements[i] = i < count ? from[i * stride] : Stored{};
        Run run;
        run.set(elements);
        return run;
    }

    template <class Arguments, class SourceOf>
    static INLINE void decode(const Arguments &args, u8 *tile, int first, int end, ColumnRange part, u64 address,
                              bool takes_vectors, SourceOf source_of) {
        const int size = part.end - part.begin;
        const auto finish = [&](int row, int block, const Run &run) {
            const Source own = source_of(row);
            const int column = block * 64 + first_column();
            Packed<2, 8> decoded = {};
            if (own.is_live && column < size) Reader::decode(args, own.row, own.key, part.begin + column, run, decoded);
            *reinterpret_cast<Packed<2, 8> *>(place(tile, row, block)) = decoded;
        };
        const auto address_of = [&](int row) {
            return reinterpret_cast<const Stored *>(__shfl_sync(~0u, address, row - first));
        };
        const int last = min(end, first + 32), lane_row = lane_index() / 8;
        if (Reader::is_copy || !takes_vectors) {
#pragma unroll 1
            for (int quartet = first; quartet < last; quartet += 4) {
                const Stored *row = address_of(quartet + lane_row);
#pragma unroll 1
                for (int block = 0; block < blocks; block++) {
                    const int column = block * 64 + first_column();
                    const i64 stride = Reader::stride(args);
                    finish(quartet + lane_row, block,
                           load_elements(row + column * stride, stride, row ? size - column : 0));
                }
            }
            return;
        }
        constexpr int at_once = at_most(at_least(20 / Run::words / blocks, 1), quartets);
#pragma unroll 1
        for (int quartet = first; quartet < last; quartet += 4 * at_once) {
            Run runs[at_once][blocks] = {};
            EACH (i, at_once) {
                const Stored *row = address_of(quartet + 4 * i + lane_row);
                EACH (block, blocks)
                    if (const int column = block * 64 + first_column(); row && quartet + 4 * i < last && column < size)
                        runs[i][block] = *reinterpret_cast<const Run *>(row + column);
            }
            EACH (i, at_once)
                if (quartet + 4 * i < last)
                    EACH (block, blocks) finish(quartet + 4 * i + lane_row, block, runs[i][block]);
        }
    }
};

/// For one block's work. Keys that no row of the tile sees are not read, since they may hold anything.
template <class Algorithm, class Shape, int warps>
class ChainGatherer {
    using OfQueries = RowGatherer<typename Algorithm::Queries, Shape::rows, Shape::size, warps>;
    using OfKeys = RowGatherer<typename Algorithm::Keys, Shape::keys, Shape::size, warps>;
    using OfValues = RowGatherer<typename Algorithm::Values, Shape::keys, Shape::value_size, warps>;

public:
    /// Where a step's keys and values lie. They are found together, since both mostly come from one load.
    struct Places {
        typename OfKeys::Addresses keys;
        typename OfValues::Addresses values;
    };

    /// The tiles' first columns are these.
    INLINE ChainGatherer(const RowTiles<Algorithm> &tiles, const Work &work, int warp, int first_depth = 0,
                         int first_column = 0)
        : tiles(tiles), tile(work.tile), first_row(tiles.row(work.tile, 0)), seen(work.keys.seen), warp(warp),
          first_depth(first_depth), first_column(first_column) {}

    INLINE bool load_queries(u8 *to) const {
        const auto &args = tiles.algorithm.args;
        const auto source_of = [&](int row) { return Source{tiles.row(tile, row), 0, true}; };
        return OfQueries::load(args, to, tile.rows, {first_depth, tiles.p.size}, warp,
                               OfQueries::locate(args, first_depth, warp, source_of), source_of);
    }

    INLINE Places locate(int key) const {
        return {OfKeys::locate(tiles.algorithm.args, first_depth, warp, from(key)),
                OfValues::locate(tiles.algorithm.args, first_column, warp, from(key))};
    }
    INLINE bool load_keys(u8 *to, int key, const Places &places) const {
        return load<OfKeys>(to, key, {first_depth, tiles.p.size}, places.keys);
    }
    INLINE bool load_values(u8 *to, int key, const Places &places) const {
        return load<OfValues>(to, key, {first_column, tiles.p.value_size}, places.values);
    }

private:
    INLINE auto from(u32 first) const {
        return [this, first](int row) {
            const u32 key = first + row;
            return Source{first_row, int(min(key, u32(tiles.p.keys - 1))),
                          key >= u32(seen.begin) && key < u32(seen.end)};
        };
    }

    template <class Gatherer>
    INLINE bool load(u8 *to, int key, ColumnRange part, typename Gatherer::Addresses addresses) const {
        if constexpr (Gatherer::prefetches)
            Gatherer::prefetch(tiles.algorithm.args, part.end, warp, from(key - 2 * Shape::keys));
        return Gatherer::load(tiles.algorithm.args, to, Shape::keys, part, warp, addresses, from(key));
    }

    const RowTiles<Algorithm> tiles;
    const RowTile tile;
    const Row first_row; // All the tile's rows read the same keys and values.
    const KeyRange seen;
    const int warp, first_depth, first_column;
};
