// A sink that stores outputs from the registers that hold them, so any strides will do.
#pragma once
#include "tile/output_tile.cuh"
#include "tile/subtile_layouts.cuh"

/// For a warp that holds a whole tile.
template <class Output>
class DirectStore {
public:
    using Layout = RowsAlongM<16>;
    using Results = Packed<Output::element_bytes, Layout::size>;
    static constexpr bool has_tma = false;
    static constexpr int subtiles_per_block = Output::N::size / Layout::columns;
    static constexpr int subtiles = Output::M::size / 16 * subtiles_per_block;

    INLINE explicit DirectStore(Output out) : out(out) {}

    INLINE bool uses(u32) const { return true; }
    /// Where this lane's part of a subtile starts.
    INLINE int first_m(u32 subtile) const { return subtile / subtiles_per_block * 16 + Layout::lane_row(); }
    INLINE int first_n(u32 subtile, bool = false) const {
        return subtile % subtiles_per_block * Layout::columns + Layout::lane_column();
    }

    template <bool is_usual>
    INLINE void put(const TileCoord &coord, u32 subtile, const Results &results) {
        using Element = typename Output::Element;
        const int m = coord.m + first_m(subtile), n = coord.n + first_n(subtile);
        Element *first = out.at(coord.batch, m, n);
        EACH (i, Layout::size)
            if (m + Layout::m(i) < out.p.m && n + Layout::n(i) < out.p.n)
                *out.near(first, coord.batch, m, n, Layout::m(i), Layout::n(i)) = results.template get<Element>(i);
    }

    INLINE void close() {}

private:
    const Output out;
};
