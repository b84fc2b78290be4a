// What an epilogue reads besides the accumulator. A broadcast varies only along m, or only along n: it is computed
// once a tile, ahead of time, so that the epilogue does not wait for global memory. An auxiliary operand varies along
// both.
#pragma once
#include "tile/output_tile.cuh"

/// A load whose address is linear in the output's coordinates.
template <class T>
struct AuxOperand {
    using Element = T;
    const T *data;
    i64 m_stride, n_stride;

    INLINE const T *at(int m, int n) const { return data + m * m_stride + n * n_stride; }
    /// Only where it holds vectors.
    INLINE const T *at(int m, int n, int across) const { return at(m, n) + across; }
    INLINE bool has_lines() const { return n_stride == 1; }
    template <int count>
    INLINE bool holds_vectors() const {
        return n_stride == 1 && (u64(data) | m_stride * sizeof(T)) % at_most(count * sizeof(T), 16) == 0;
    }
};

/// An access whose address is any printed function of them. With `has_runs`, each aligned 8 columns are an aligned run.
template <class T, class Address>
struct MappedOperand {
    using Element = T;
    Address address;
    bool has_runs;

    INLINE T *at(int m, int n, int across = 0) const { return address(m, n + across); }
    INLINE bool has_lines() const { return has_runs; }
    template <int>
    INLINE bool holds_vectors() const {
        return has_runs;
    }
};

template <class T, class Address>
INLINE MappedOperand<T, Address> mapped(Address address, bool has_runs) {
    return {address, has_runs};
}

template <class T>
INLINE u32 to_word(T value) {
    return reinterpret<Bits<sizeof(T)>>(value);
}

template <class T>
INLINE T from_word(u32 word) {
    return reinterpret<T>(Bits<sizeof(T)>(word));
}

/// One tile's, in shared memory. A thread computes up to `at_once` together, so that their loads overlap.
template <class Output, class Epilogue, int at_once>
struct alignas(16) Broadcasts {
    static constexpr int tile_m = Output::M::size, tile_n = Output::N::size;
    static constexpr int m_words = Epilogue::m_broadcasts * tile_m, n_words = Epilogue::n_broadcasts * tile_n;
    u32 words[at_least(m_words + n_words, 4)];

    INLINE const u32 *along_m(int which) const { return words + which * tile_m; }
    INLINE const u32 *along_n(int which) const { return words + m_words + which * tile_n; }

    template <int threads>
    INLINE void compute(Output out, const Epilogue &epilogue, const TileCoord &coord, int thread) {
        for_each_group<threads, tile_m>(coord.m, out.p.m, thread, words, [&](const auto &m, auto store) {
            epilogue.compute_m_broadcasts(m, coord, store);
        });
        for_each_group<threads, tile_n>(coord.n, out.p.n, thread, words + m_words, [&](const auto &n, auto store) {
            epilogue.compute_n_broadcasts(n, coord, store);
        });
    }

private:
    template <int threads, int length, class Compute>
    static INLINE void for_each_group(int first, int extent, int thread, u32 *to, Compute compute) {
        constexpr int size = at_most(divide_up(length, threads), at_once);
#pragma unroll 1
        for (int start = thread; start - lane_index() < length; start += size * threads) {
            int coordinates[size];
            EACH (i, size) coordinates[i] = min(first + start + i * threads, extent - 1);
            compute(coordinates, [&](int which, int i, u32 value) {
                if (start + i * threads < length) to[which * length + start + i * threads] = value;
            });
        }
    }
};

/// Brings what the epilogue will load for this tile into L2, a line a thread.
template <int threads, class Output, class Epilogue>
INLINE void prefetch_aux_operands(Output out, const Epilogue &epilogue, const TileCoord &coord, int thread) {
    epilogue.for_each_aux_operand(coord.batch, [&](auto operand) {
        if (!operand.has_lines()) return;
        constexpr int per_line = at_most(128 / sizeof(*operand.at(0, 0)), Output::N::size);
        constexpr int lines = divide_up(Output::N::size, per_line);
#pragma unroll 1
        for (int i = thread; i < out.used_m() * lines; i += threads) {
            const int m = coord.m + i / lines, n = coord.n + i % lines * per_line;
            if (m < out.p.m && n < out.end_n(coord)) prefetch_to_l2(operand.at(m, n));
        }
    });
}
