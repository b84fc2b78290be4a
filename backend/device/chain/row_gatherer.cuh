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

/// Eight columns of a row, in 16 bits. Where they are not live or not within `size`, `stored` must be zeros.
template <class Reader, class Arguments, class Run>
INLINE Packed<2, 8> decoded(const Arguments &args, const Source &source, int column, int size, const Run &stored) {
    Packed<2, 8> run = {};
    if (Reader::is_copy || Reader::widens || (source.is_live && column < size))
        Reader::decode(args, source.row, source.key, column, stored, run);
    return run;
}

/// A branch would keep the compiler from overlapping one run's decoding with the next.
INLINE void store_shared_if(bool is_wanted, u8 *to, const Packed<2, 8> &run) {
    asm volatile(
        "{.reg .pred wanted; setp.ne.b32 wanted, %0, 0; @wanted st.shared.v4.b32 [%1], {%2, %3, %4, %5};}" ::"r"(
            int(is_wanted)),
        "r"(shared_address(to)), "r"(run.word[0]), "r"(run.word[1]), "r"(run.word[2]), "r"(run.word[3])
        : "memory");
}

/// Each lane finds one row's address, and tells the eight lanes that load it.
template <class Reader, int tile_rows, int tile_size, int warps>
class RowGatherer {
public:
    static constexpr int warp_rows = divide_up(tile_rows, 4 * warps) * 4, passes = divide_up(warp_rows, 32);

    /// Of a lane's row in each pass, or 0 if that is not live.
    struct Addresses {
        u64 of_pass[passes];
    };

    static INLINE int own_row(int warp, int pass) { return warp * warp_rows + pass * 32 + lane_index(); }

    /// `address_of(source, pass)` must take even a source that is not live.
    template <class Arguments, class SourceOf, class AddressOf>
    static INLINE Addresses locate(const Arguments &args, int first_column, int warp, SourceOf source_of,
                                   AddressOf address_of) {
        Addresses addresses;
        EACH (pass, passes) {
            const Source own = source_of(own_row(warp, pass));
            addresses.of_pass[pass] =
                u64(address_of(own, pass) + first_column * Reader::stride(args)) & -u64(own.is_live);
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
        const auto finish = [&](int row, int block, const Run &run) {
            const int column = block * 64 + first_column();
            return decoded<Reader>(args, source_of(row), part.begin + column, part.end, run);
        };
        if (takes_vectors) {
            decode_runs(tile, begin, end, size, addresses, finish);
        } else {
            decode_elements(tile, begin, end, size, Reader::stride(args), addresses, finish);
        }
        return true;
    }

    /// Rows that pass through registers have few loads in flight, so they are all brought into L2 first.
    template <class Arguments>
    static INLINE void prefetch(const Arguments &args, int size, const Addresses &addresses) {
        if (!Reader::has_source || Reader::is_copy || Reader::stride(args) != 1) return;
        EACH (pass, passes)
            EACH (line, divide_up(tile_size * sizeof(Stored), 128))
                if (addresses.of_pass[pass] != 0 && pass * 32 + lane_index() < warp_rows &&
                    line * 128 < size * sizeof(Stored))
                    prefetch_to_l2(reinterpret_cast<const u8 *>(addresses.of_pass[pass]) + line * 128);
    }

private:
    using Stored = typename Reader::Stored;
    using Run = Packed<sizeof(Stored), 8>;
    static constexpr int blocks = tile_size / 64;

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

    /// This lane's row among the four from `first`, which counts from the warp's own first.
    static INLINE const Stored *row_in_quartet(const Addresses &addresses, int first) {
        u64 own = addresses.of_pass[0];
        EACH (pass, passes - 1) own = first >= 32 * (pass + 1) ? addresses.of_pass[pass + 1] : own;
        return reinterpret_cast<const Stored *>(__shfl_sync(~0u, own, first + lane_index() / 8));
    }

    template <class Finish>
    static INLINE void decode_elements(u8 *tile, int begin, int end, int size, i64 stride, const Addresses &addresses,
                                       Finish finish) {
#pragma unroll 1
        for (int first = begin; first < end; first += 4) {
            const Stored *from = row_in_quartet(addresses, first - begin);
#pragma unroll 1
            for (int block = 0; block < blocks; block++) {
                const int row = first + lane_index() / 8, column = block * 64 + first_column();
                *reinterpret_cast<Packed<2, 8> *>(place(tile, row, block)) =
                    finish(row, block, load_elements(from + column * stride, stride, from ? size - column : 0));
            }
        }
    }

    template <class Finish>
    static INLINE void decode_runs(u8 *tile, int begin, int end, int size, const Addresses &addresses, Finish finish) {
        constexpr int registers = 24, rounds = divide_up(warp_rows / 4, at_least(registers / Run::words / blocks, 1));
        constexpr int at_once = divide_up(warp_rows / 4, rounds);
#pragma unroll 1
        for (int first = begin; first < end; first += 4 * at_once) {
            Run runs[at_once][blocks] = {};
            EACH (i, at_once) {
                const Stored *from = row_in_quartet(addresses, first - begin + 4 * i);
                const int columns = from && first + 4 * i < end ? size - first_column() : 0;
                EACH (block, blocks)
                    if (block * 64 < columns)
                        runs[i][block] = *reinterpret_cast<const Run *>(from + first_column() + block * 64);
            }
            EACH (i, at_once)
                EACH (block, blocks) {
                    const int row = first + 4 * i + lane_index() / 8;
                    store_shared_if(first + 4 * i < end, place(tile, row, block), finish(row, block, runs[i][block]));
                }
        }
    }
};
