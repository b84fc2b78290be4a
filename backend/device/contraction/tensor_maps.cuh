// Where a kernel finds its tensor maps: in its parameters, or where the kernel before it built them.
#pragma once
#include "contraction/tiles.cuh"
#include "instructions/tma.cuh"

using sylvite::abi::MapSet;
using sylvite::abi::TensorMap;

/// One warp's view of the maps.
class MapSource {
public:
    /// Maps that were built on the device may be used only after one of these.
    template <class Side>
    INLINE void acquire(const ContractionParams &p, const Batch &batch) {
        if (!moves_to(p, batch)) return;
        EACH (part, Side::parts) acquire_map(of<Side>(p, part));
    }

    INLINE void acquire_output(const ContractionParams &p, const Batch &batch) {
        if (!moves_to(p, batch)) return;
        acquire_map(of_output(p, false));
        if (Schedule::has_window) acquire_map(of_output(p, true));
    }

    template <class Side>
    INLINE const TensorMap &of(const ContractionParams &p, int part) const {
        if constexpr (Schedule::device_maps) return same<Side, ::Side<true>> ? built(p).b[part] : built(p).a;
        return Side::params(p).map[part];
    }

    INLINE const TensorMap &of_output(const ContractionParams &p, bool window) const {
        if constexpr (Schedule::device_maps) return window ? built(p).window : built(p).out;
        return window ? p.out_window : p.out_map;
    }

private:
    INLINE bool moves_to(const ContractionParams &p, const Batch &batch) {
        if constexpr (!Schedule::device_maps) return false;
        const int last = set;
        set = p.a.view[0].pointers | p.b.view[0].pointers | p.out.pointers ? batch.at[0] : 0;
        return set != last;
    }

    INLINE const MapSet &built(const ContractionParams &p) const {
        return reinterpret_cast<const MapSet *>(p.device_maps)[set];
    }

    int set = -1;
};

INLINE void prefetch_maps(const ContractionParams &p) {
    if constexpr (Schedule::device_maps) return;
    if (threadIdx.x == 0 && p.k > 0) prefetch_map(p.a.map[0]), prefetch_map(p.b.map[0]);
    if (threadIdx.x == 160 && p.store == Store::by_tma) {
        prefetch_map(p.out_map);
        if (Schedule::has_window && p.uses_window) prefetch_map(p.out_window);
    }
}
