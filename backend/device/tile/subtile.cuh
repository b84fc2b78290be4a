// The outputs that a thread finishes at once: what an epilogue is a function of.
#pragma once
#include "tile/epilogue_operands.cuh"

/// `Layout` gives each output's `m(i)` and `n(i)`, from the thread's first; they come in runs of `Layout::run_m` along
/// m, or of `Layout::run_n` along n. `loads_runs` says that every auxiliary operand is known to hold whole runs of
/// `Layout::loaded_run` here.
template <class Layout, class Output, class AnyBroadcasts, int products, bool loads_runs = false>
struct Subtile {
    static constexpr int size = Layout::size;
    using Results = Packed<Output::element_bytes, size>;

    const Output out;
    const AnyBroadcasts &broadcasts;
    const TileCoord &coord;
    int first_m, first_n; // In the tile.
    float accumulator[products][size];

    INLINE bool inside(int i) const {
        return coord.m + first_m + Layout::m(i) < out.end_m(coord) &&
               coord.n + first_n + Layout::n(i) < out.end_n(coord);
    }
    // Outputs past the edge are computed, from the last row or column, and dropped.
    INLINE int m(int i) const { return min(coord.m + first_m + Layout::m(i), out.p.m - 1); }
    INLINE int n(int i) const { return min(coord.n + first_n + Layout::n(i), out.p.n - 1); }

    template <class T>
    INLINE T m_broadcast(int which, int i) const {
        return of_run<T, Layout::run_m>(broadcasts.along_m(which) + first_m + Layout::m(i - i % Layout::run_m), i);
    }
    template <class T>
    INLINE T n_broadcast(int which, int i) const {
        return of_run<T, Layout::run_n>(broadcasts.along_n(which) + first_n + Layout::n(i - i % Layout::run_n), i);
    }

    template <class T>
    INLINE void load(const AuxOperand<T> &operand, T (&to)[size]) const {
        constexpr int run = Layout::run_n;
        struct alignas(run * sizeof(T)) Run {
            T value[run];
        };
        const int left = coord.n + first_n;
        if constexpr (loads_runs && Layout::template loaded_run<T> > run) {
            Layout::load_by_quads(operand.at(m(0), left), operand.at(m(run), left), to);
        } else if (loads_runs || (operand.template holds_vectors<run>() && left + Layout::n(size - 1) < out.p.n)) {
            EACH (r, size / run) {
                const Run loaded = *reinterpret_cast<const Run *>(operand.at(m(r * run), left) + Layout::n(r * run));
                EACH (i, run) to[r * run + i] = loaded.value[i];
            }
        } else {
            EACH (i, size) to[i] = *operand.at(m(i), n(i));
        }
    }

private:
    template <class T, int run>
    static INLINE T of_run(const u32 *first, int i) {
        const Packed<4, run> whole_run = *reinterpret_cast<const Packed<4, run> *>(first);
        return from_word<T>(whole_run.word[i % run]);
    }
};
