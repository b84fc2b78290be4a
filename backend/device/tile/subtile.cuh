// The outputs that a thread finishes at once: what an epilogue is a function of.
#pragma once
#include "tile/epilogue_operands.cuh"
#include "tile/fold_partials.cuh"

/// `Layout` gives each output's `m(i)` and `n(i)`, from the thread's first; they come in runs of `Layout::run_m` along
/// m, or of `Layout::run_n` along n. `loads_runs` says that every auxiliary operand is known to hold whole runs of
/// `Layout::loaded_run` here. With `overhangs`, whole runs of 8 columns may lie past the output's edge.
template <class Layout, class Output, class AnyBroadcasts, int sums, bool loads_runs = false, bool overhangs = false>
struct Subtile {
    static constexpr int size = Layout::size;
    static constexpr bool is_usual = loads_runs;
    using Results = Packed<Output::element_bytes, size>;

    const Output out;
    const AnyBroadcasts &broadcasts;
    const TileCoord &coord;
    int first_m, first_n; // In the tile.
    float accumulator[sums][size];

    INLINE bool inside(int i) const {
        return coord.m + first_m + Layout::m(i) < out.end_m(coord) &&
               coord.n + first_n + Layout::n(i) < out.end_n(coord);
    }
    // Outputs past the edge are computed, from the last row or column, and dropped.
    INLINE int m(int i) const { return min(coord.m + first_m + Layout::m(i), out.p.m - 1); }
    INLINE int n(int i) const {
        // The usual tile of an epilogue that takes columns together has whole granules.
        if (is_usual && Output::granule > 1) return kept_inside(left() + Layout::n(i));
        return min(coord.n + first_n + Layout::n(i), out.p.n - 1);
    }

    template <class T>
    INLINE T m_broadcast(int which, int i) const {
        return of_run<T, Layout::run_m>(broadcasts.along_m(which) + first_m + Layout::m(i - i % Layout::run_m), i);
    }
    template <class T>
    INLINE T n_broadcast(int which, int i) const {
        return of_run<T, Layout::run_n>(broadcasts.along_n(which) + first_n + Layout::n(i - i % Layout::run_n), i);
    }

    /// `load(values)` reads the auxiliary operand `which` from memory.
    template <class Load, class Values>
    INLINE void aux_operand(int, Load load, Values &values) const {
        load(values);
    }

    template <class Operand, class T>
    INLINE void load(const Operand &operand, T (&to)[size]) const {
        if constexpr (loads_runs && Layout::template loaded_run<T> > run) {
            Layout::load_by_quads([&](int i, int across) { return run_at(operand, i, across); }, to);
        } else if (takes_runs(operand)) {
            EACH (r, size / run) {
                const Run<T> loaded = *reinterpret_cast<const Run<T> *>(run_at(operand, r * run, Layout::n(r * run)));
                EACH (i, run) to[r * run + i] = loaded.value[i];
            }
        } else {
            EACH (i, size) to[i] = *operand.at(m(i), n(i));
        }
    }

    /// For an operand that is the same for each even column and the next.
    template <bool may_have_runs, class Operand, class T>
    INLINE void load_for_pairs(const Operand &operand, T (&to)[size]) const {
        if constexpr (may_have_runs && loads_runs && sizeof(T) == 4 && Layout::template loaded_run<u16> > run) {
            u16 halves[size];
            Layout::load_by_quads([&](int i, int across) { return run_at(operand, i, across); }, halves);
            EACH (i, size) to[i] = from_word<T>(halves[i & ~1] | u32(halves[i | 1]) << 16);
        } else if constexpr (may_have_runs && loads_runs && run == 8) {
            EACH (r, size / run) {
                const auto loaded = *reinterpret_cast<const Packed<sizeof(T), run / 2> *>(
                    operand.at(m(r * run), left(), Layout::n(r * run)));
                EACH (i, run) to[r * run + i] = loaded.template get<T>(i / 2);
            }
        } else {
            EACH (i, size) to[i] = run > 1 && i % 2 ? to[i - 1] : *operand.at(m(i), n(i));
        }
    }

    /// A further output. Where it holds vectors, all are `wanted`, unless it `skips_runs`.
    template <bool skips_runs, class Operand, class Values>
    INLINE void store(const Operand &operand, const Values &values, const bool (&wanted)[size]) const {
        using T = typename Operand::Element;
        if constexpr (loads_runs && !skips_runs && Layout::template loaded_run<T> > run) {
            Layout::store_by_quads(values, [&](int i, int across, const auto &block) {
                if (coord.m + first_m + Layout::m(i) < out.end_m(coord) && left() + across < out.end_n(coord))
                    *reinterpret_cast<Packed<2, 8> *>(operand.at(m(i), left(), across)) = block;
            });
        } else if (takes_runs(operand)) {
            EACH (r, size / run) {
                Run<T> stored;
                EACH (i, run) stored.value[i] = values.template get<T>(r * run + i);
                if (inside(r * run) && (!skips_runs || wanted[r * run]))
                    *reinterpret_cast<Run<T> *>(operand.at(m(r * run), left(), Layout::n(r * run))) = stored;
            }
        } else {
            EACH (i, size)
                if (inside(i) && wanted[i]) *operand.at(m(i), n(i)) = values.template get<T>(i);
        }
    }

    /// Each term becomes the fold of the aligned `columns` that it lies in, as far as those are outputs.
    template <class Fold, int columns>
    INLINE void fold_blocks(typename Fold::Value (&terms)[size]) const {
        if (!is_usual)
            EACH (i, size) terms[i] = Layout::n(i) < out.p.n - left() ? terms[i] : Fold::identity();
        Layout::template fold_along_n<Fold, columns>(terms);
    }
    template <int columns>
    INLINE bool starts_block(int i) const {
        return Layout::template starts_run<columns>(i, first_n) && inside(i);
    }

    /// For values that are equal within each block. The compiler would take each one's inverse, which is slow.
    template <int columns>
    static INLINE void invert_blocks(float (&values)[size]) {
        EACH (i, size) {
            const int first = Layout::first_in_block(i, columns);
            values[i] = i == first ? quick_inverse(values[i]) : values[first];
        }
    }

    /// Leaves these terms' part of a fold along the whole of n. Each term becomes the partial total that it joined.
    template <class Fold>
    INLINE void fold_rows(int fold, typename Fold::Value (&terms)[size]) const {
        fold_blocks<Fold, fold_run_columns>(terms);
        const FoldParams &p = out.p.folds;
        EACH (i, size)
            if (starts_block<fold_run_columns>(i))
                *partial_total<typename Fold::Value, Output::batch_dims>(
                    p, fold, coord.batch, u32(n(i)) / fold_run_columns, m(i), p.by_rows) = terms[i];
    }

    /// For a fold that takes only one column of each row. If not, it is done with this subtile.
    template <class Fold>
    INLINE bool needs_fold(int, const int (&)[size]) const {
        return true;
    }
    INLINE bool warp_may_hold(const int (&column)[size]) const {
        bool may_hold = false;
        EACH (i, size) may_hold |= u32(column[i]) - u32(coord.n + first_n) <= Layout::n(size - 1);
        return __any_sync(~0u, may_hold);
    }

private:
    static constexpr int run = Layout::run_n;
    template <class T>
    struct alignas(at_most(run * sizeof(T), 16)) Run {
        T value[run];
    };

    /// The mask tells the compiler where each column lies in its granule, and so which of them load the same.
    INLINE int left() const { return (coord.n & -(Output::granule & -Output::granule)) + first_n; }
    INLINE int kept_inside(int column) const {
        return overhangs ? (min(column, out.p.n - 1) & ~7) | (column & 7) : column;
    }
    /// For a load in the row of output `i`.
    template <class Operand>
    INLINE auto *run_at(const Operand &operand, int i, int across) const {
        return overhangs ? operand.at(m(i), 0, kept_inside(left() + across)) : operand.at(m(i), left(), across);
    }
    template <class Operand>
    INLINE bool takes_runs(const Operand &operand) const {
        return loads_runs || (operand.template holds_vectors<run>() && left() + Layout::n(size - 1) < out.p.n);
    }

    template <class T, int length>
    static INLINE T of_run(const u32 *first, int i) {
        const Packed<4, length> whole_run = *reinterpret_cast<const Packed<4, length> *>(first);
        return from_word<T>(whole_run.word[i % length]);
    }
};

/// Whether every auxiliary operand and further output of this tile lies in the runs that `Layout` takes at once.
template <class Layout, class Epilogue>
INLINE bool operands_hold_runs(const Epilogue &epilogue, const TileCoord &coord, bool all = true) {
    all &= epilogue.more_outputs_have_runs();
    epilogue.for_each_aux_operand(coord.batch, [&]<class Operand>(Operand operand) {
        constexpr int run = Layout::template loaded_run<typename Operand::Element>;
        all &= operand.template holds_vectors<run>() && coord.n % run == 0;
    });
    return all;
}
