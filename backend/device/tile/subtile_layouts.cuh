// Which output each of a lane's values is, as a fragment's rows lie along m or along n, or once it is turned.
#pragma once
#include "rows/folds.cuh"
#include "tile/fragment.cuh"

/// Word j of a quad's lane i becomes word i of its lane j.
INLINE void transpose_in_quad(u32 (&words)[4]) {
    EACH (stage, 2)
        EACH (low, 4) {
            const int bit = 1 << stage, high = low | bit;
            if (low == high) continue;
            const bool keeps_high = lane_index() & bit;
            const u32 got = __shfl_xor_sync(~0u, keeps_high ? words[low] : words[high], bit);
            words[low] = keeps_high ? got : words[low];
            words[high] = keeps_high ? words[high] : got;
        }
}

template <int width>
struct RowsAlongM : Fragment<width> {
    static constexpr int run_m = 1, run_n = 2;
    static constexpr int m(int i) { return Fragment<width>::row(i); }
    static constexpr int n(int i) { return Fragment<width>::column(i); }

    /// Loading pairs would take so many requests that L1 could not hold them. So each lane of a quad loads a block of
    /// 8 columns, and they exchange pairs.
    template <class T>
    static constexpr int loaded_run = sizeof(T) == 2 && width % 32 == 0 ? 8 : run_n;

    /// `at(i, across)` lies in the row of element `i`, that far from the lane's own first column.
    template <class T, class At>
    static INLINE void load_by_quads(At at, T (&to)[width / 2]) {
        EACH (quads, width / 32)
            EACH (half, 2) {
                Packed<2, 8> pairs = *reinterpret_cast<const Packed<2, 8> *>(at(2 * half, own_block(quads)));
                transpose_in_quad(pairs.word);
                EACH (i, 8) to[quads * 16 + i / 2 * 4 + half * 2 + i % 2] = pairs.get<T>(i);
            }
    }

    /// Likewise calls `store(i, across, block)`.
    template <class Store>
    static INLINE void store_by_quads(const Packed<2, width / 2> &values, Store store) {
        EACH (quads, width / 32)
            EACH (half, 2) {
                Packed<2, 8> pairs;
                EACH (i, 4) pairs.word[i] = values.word[quads * 8 + 2 * i + half];
                transpose_in_quad(pairs.word);
                store(2 * half, own_block(quads), pairs);
            }
    }

    /// Each value becomes the fold of the aligned `columns` that it lies in.
    template <class Fold, int columns>
    static INLINE void fold_along_n(typename Fold::Value (&values)[width / 2]) {
        EACH (block, width / columns)
            EACH (half, 2) {
                const auto own = [&](int i) -> auto & {
                    return values[block * columns / 2 + i / 2 * 4 + half * 2 + i % 2];
                };
                auto total = own(0);
                EACH (i, columns / 4 - 1) total = Fold::of(total, own(i + 1));
                total = fold_lanes<Fold>(total, 4);
                EACH (i, columns / 4) own(i) = total;
            }
    }
    template <int columns>
    static INLINE bool starts_run(int i, int) {
        return n(i) % columns == 0 && lane_index() % 4 == 0;
    }
    /// This lane's first value in the same row and aligned `columns`.
    static constexpr int first_in_block(int i, int columns) { return i - i % (columns / 2) + (i & 2); }

private:
    static INLINE int own_block(int quads) { return quads * 32 + lane_index() % 4 * 6; }
};

template <int width>
struct RowsAlongN : Fragment<width> {
    static constexpr int run_m = 2, run_n = 1;
    static constexpr int m(int i) { return Fragment<width>::column(i); }
    static constexpr int n(int i) { return Fragment<width>::row(i); }
    template <class T>
    static constexpr int loaded_run = 1;
};

/// Neighbouring `lanes` share a row, and take its runs of 8 columns in turn.
template <int runs, int lanes>
struct RunsOfEight {
    static constexpr int size = 8 * runs, run_m = 1, run_n = 8;
    static constexpr int m(int) { return 0; }
    static constexpr int n(int i) { return i / 8 * 8 * lanes + i % 8; }
    template <class T>
    static constexpr int loaded_run = run_n;

    /// Each value becomes the fold of the aligned `columns` that it lies in.
    template <class Fold, int columns>
    static INLINE void fold_along_n(typename Fold::Value (&values)[size]) {
        constexpr int sharers = at_most(columns / 8, lanes), own = columns / sharers;
        EACH (block, size / own) {
            const auto *first = values + block * own;
            auto even = first[0], odd = first[1];
            EACH (pair, own / 2 - 1) {
                even = Fold::of(even, first[2 * pair + 2]);
                odd = Fold::of(odd, first[2 * pair + 3]);
            }
            const auto total = fold_lanes<Fold>(Fold::of(even, odd), sharers);
            EACH (i, own) values[block * own + i] = total;
        }
    }
    template <int columns>
    static INLINE bool starts_run(int i, int first_n) {
        return i % 8 == 0 && (first_n + n(i)) % columns == 0;
    }
    static constexpr int first_in_block(int i, int columns) { return i - i % at_least(columns / lanes, 8); }
};
