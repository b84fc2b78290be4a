// The parts of an epilogue that vary only along m, or only along n. They are computed once a tile, ahead of time,
// so that the epilogue does not wait for global memory.
#pragma once
#include "contraction/tiles.cuh"

struct alignas(16) Terms {
    static constexpr int m_words = Algorithm::m_terms * Schedule::tile_m, n_words = Algorithm::n_terms * out_tile_n;
    u32 words[at_least(m_words + n_words, 4)];

    INLINE const u32 *of_m(int term) const { return words + term * Schedule::tile_m; }
    INLINE const u32 *of_n(int term) const { return words + m_words + term * out_tile_n; }

    template <int threads>
    INLINE void compute(const ContractionParams &p, const Arguments &args, const Place &place, int thread) {
        for_each_batch<threads, Schedule::tile_m>(place.m, p.m, thread, words, [&](const auto &m, auto store) {
            Algorithm::compute_m_terms(args, m, place.batch, store);
        });
        for_each_batch<threads, out_tile_n>(place.n, p.n, thread, words + m_words, [&](const auto &n, auto store) {
            Algorithm::compute_n_terms(args, n, place.batch, store);
        });
    }

private:
    /// A thread takes several coordinates at once, so that their loads overlap.
    template <int threads, int length, class Compute>
    static INLINE void for_each_batch(int first, int extent, int thread, u32 *to, Compute compute) {
        constexpr int size = at_most(divide_up(length, threads), Schedule::terms_at_once);
#pragma unroll 1
        for (int start = thread; start - thread < length; start += size * threads) {
            int coordinates[size];
            EACH (i, size) coordinates[i] = min(first + start + i * threads, extent - 1);
            compute(coordinates, [&](int term, int i, u32 value) {
                if (start + i * threads < length) to[term * length + start + i * threads] = value;
            });
        }
    }
};

/// Brings what the epilogue will load for this tile into L2, a line a thread.
template <int threads>
INLINE void prefetch_planes(const ContractionParams &p, const Arguments &args, const Place &place, int thread) {
    Algorithm::for_each_plane(args, place.batch, [&](auto plane) {
        if (plane.n_stride != 1) return;
        constexpr int per_line = at_most(128 / sizeof(*plane.data), out_tile_n);
        constexpr int lines = divide_up(out_tile_n, per_line);
#pragma unroll 1
        for (int i = thread; i < Schedule::tile_m * lines; i += threads) {
            const int m = place.m + i / lines, n = place.n + i % lines * per_line;
            if (m < p.m && n < end_of(p, place)) prefetch_to_l2(plane.at(m, n));
        }
    });
}

/// The outputs that a thread finishes at once. `Layout` gives each one's row and column, from the patch's corner;
/// they come in runs of `Layout::run` along n. `loads_runs` says that every plane is known to hold whole runs of
/// `Layout::loaded_run` here.
template <class Layout, bool loads_runs = false>
struct Patch {
    static constexpr int size = Layout::size, run = Layout::run;
    using Results = Packed<Algorithm::out_bytes, size>;

    const ContractionParams &p;
    const Terms &terms;
    const Place &place;
    int row, column;
    float sum[Algorithm::sums][size];

    INLINE bool inside(int i) const {
        return place.m + row + Layout::row(i) < p.m && place.n + column + Layout::column(i) < end_of(p, place);
    }
    // Outputs past the edge are computed, from the last row or column, and dropped.
    INLINE int m(int i) const { return min(place.m + row + Layout::row(i), p.m - 1); }
    INLINE int n(int i) const { return min(place.n + column + Layout::column(i), p.n - 1); }

    template <class T>
    INLINE T m_term(int term, int i) const {
        return from_term<T>(terms.of_m(term)[row + Layout::row(i)]);
    }
    template <class T>
    INLINE T n_term(int term, int i) const {
        const u32 *first = terms.of_n(term) + column + Layout::column(i - i % run);
        const Packed<4, run> whole_run = *reinterpret_cast<const Packed<4, run> *>(first);
        return from_term<T>(whole_run.word[i % run]);
    }
    template <class T>
    INLINE void load(const Plane<T> &plane, T (&to)[size]) const {
        struct alignas(run * sizeof(T)) Run {
            T value[run];
        };
        if constexpr (loads_runs && Layout::template loaded_run<T> > run) {
            Layout::load_by_quads(plane.at(m(0), place.n + column), plane.at(m(run), place.n + column), to);
        } else if (loads_runs ||
                   (plane.template holds_vectors<run>() && place.n + column + Layout::column(size - 1) < p.n)) {
            EACH (r, size / run) {
                const Run loaded =
                    *reinterpret_cast<const Run *>(plane.at(m(r * run), place.n + column) + Layout::column(r * run));
                EACH (i, run) to[r * run + i] = loaded.value[i];
            }
        } else {
            EACH (i, size) to[i] = *plane.at(m(i), n(i));
        }
    }
};

using OutBits = Bits<Algorithm::out_bytes>;

INLINE OutBits *out_at(const ContractionParams &p, const Batch &batch, int m, int n) {
    return batch_data<Algorithm::batch_dims, OutBits>(p.out, batch) + m * p.out.outer_stride + n * p.out.inner_stride;
}

/// The optional second output: the largest of a pointwise value, over all outputs.
struct RunningMaximum {
    float value = __int_as_float(0xff800000);

    INLINE void publish(const ContractionParams &p) {
        if (!(Algorithm::has_maximum && p.maximum)) return;
        EACH (bit, 5) value = maximum(value, __shfl_xor_sync(~0u, value, 1 << bit));
        if (lane_index() == 0) atomic_maximum(reinterpret_cast<float *>(p.maximum), value);
    }
};
