// Which output each of a lane's values is, as a fragment's rows lie along m or along n.
#pragma once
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
    static constexpr int loaded_run = sizeof(T) == 2 && width == 32 ? 8 : run_n;

    /// `upper` and `lower` are the lane's own first pair, in each of its rows.
    template <class T>
    static INLINE void load_by_quads(const T *upper, const T *lower, T (&to)[width / 2]) {
        EACH (half, 2) {
            Packed<2, 8> pairs = *reinterpret_cast<const Packed<2, 8> *>((half ? lower : upper) + lane_index() % 4 * 6);
            transpose_in_quad(pairs.word);
            EACH (i, 8) to[i / 2 * 4 + half * 2 + i % 2] = pairs.get<T>(i);
        }
    }
};

template <int width>
struct RowsAlongN : Fragment<width> {
    static constexpr int run_m = 2, run_n = 1;
    static constexpr int m(int i) { return Fragment<width>::column(i); }
    static constexpr int n(int i) { return Fragment<width>::row(i); }
    template <class T>
    static constexpr int loaded_run = 1;
};
