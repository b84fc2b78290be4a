// The tile scheduler for a sum under where(): the tiles are another scheduler's, and each takes only the steps that
// hold some of its terms.
#pragma once
#include "tile/coordinates.cuh"

/// It reads global memory from the start.
template <class Tiles, class Algorithm, int tile_k, bool bounds_k>
class BoundedScheduler : public Tiles {
public:
    /// With `may_shift`, a step can start at any k.
    INLINE BoundedScheduler(const Tiles &tiles, const Algorithm &algorithm, int k, bool may_shift)
        : Tiles(tiles), algorithm(algorithm), k(k), may_shift(may_shift) {}

    INLINE StepRange steps() const {
        if (!this->has_tile()) return {};
        const TileCoord coord = this->coord();
        if (!algorithm.is_summed(coord)) return {};
        if constexpr (bounds_k) {
            const KSpan span = algorithm.span_of(coord);
            const int begin = max(span.begin, 0), end = min(span.end, k);
            if (begin >= end) return {};
            const u32 start = may_shift ? begin : begin & -tile_k, last = end - 1 - start;
            return {int(start / tile_k), int(last / tile_k) + 1, int(start % tile_k), int(begin - start),
                    int(last % tile_k) + 1};
        }
        return Tiles::steps();
    }

private:
    const Algorithm &algorithm;
    const int k;
    const bool may_shift;
};
