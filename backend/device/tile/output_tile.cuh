// The output, as a tile sees it.
#pragma once
#include "instructions/grid.cuh"
#include "maths.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::OutputParams;
using sylvite::abi::Store;

template <class SideM, class SideN, class Formula>
struct OutputTile {
    using M = SideM;
    using N = SideN;
    static constexpr int element_bytes = Formula::out_bytes, batch_dims = Formula::batch_dims;
    using Element = Bits<element_bytes>;
    /// With several axes along one side, it may be no strided matrix, and is likely none if it `scatters`.
    static constexpr bool is_nested = Formula::is_nested, scatters = Formula::scatters;
    static constexpr int granule = Formula::granule; // Tiles start at multiples of it.
    static constexpr bool is_grouped = Formula::is_grouped;
    static constexpr Store usual_store = scatters ? Store::by_vector : Store::by_tma;
    const OutputParams &p;
    const Formula &formula;

    INLINE int used_m() const { return M::used(p.tile.m); }
    INLINE int used_n() const { return N::used(p.tile.n); }
    /// No output of the tile lies at or past these.
    INLINE int end_m(const TileCoord &coord) const {
        const int end = is_grouped ? coord.end_m : p.m;
        return M::narrows ? min(end, coord.m + p.tile.m) : end;
    }
    INLINE int end_n(const TileCoord &coord) const { return N::narrows ? min(p.n, coord.n + p.tile.n) : p.n; }

    INLINE Element *at(const Batch &batch, int m, int n) const {
        if constexpr (is_nested) return reinterpret_cast<Element *>(formula.output_at(batch, m, n));
        return batch_data<batch_dims, Element>(p.matrix, batch) + m * p.matrix.outer_stride + n * p.matrix.inner_stride;
    }
    /// `first` is the output at `m` and `n`.
    INLINE Element *near(Element *first, const Batch &batch, int m, int n, int down, int across) const {
        if constexpr (is_nested) return at(batch, m + down, n + across);
        return first + down * p.matrix.outer_stride + across * p.matrix.inner_stride;
    }
};

/// The optional second output: the largest of a pointwise value, over all outputs.
template <class Epilogue>
struct RunningMaximum {
    float value = __int_as_float(0xff800000);

    static INLINE bool is_wanted(const OutputParams &p) { return Epilogue::has_maximum && p.maximum; }

    INLINE void publish(const OutputParams &p) {
        if (!is_wanted(p)) return;
        EACH (bit, 5) value = maximum(value, __shfl_xor_sync(~0u, value, 1 << bit));
        if (lane_index() == 0) atomic_maximum(reinterpret_cast<float *>(p.maximum), value);
    }
};
