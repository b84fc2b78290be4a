// Where a warp finds a matrix's tensor maps: in the kernel's parameters, or where the kernel before it built them.
#pragma once
#include "instructions/tma.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::TensorMap;

/// `Params` are an operand's or the output's.
template <bool are_on_device>
class MapSource {
public:
    static constexpr bool on_device = are_on_device;

    /// Maps that were built on the device may be used only after this.
    template <int count, class Params>
    INLINE void acquire(const Params &p, const Batch &batch) {
        if constexpr (on_device) {
            const int last = set;
            set = p.device_maps.batch_stride != 0 ? batch.at[0] : 0;
            if (set == last) return;
            EACH (i, count) acquire_map(of(p, i));
        }
    }

    template <class Params>
    INLINE const TensorMap &of(const Params &p, int index) const {
        if constexpr (!on_device) return p.map[index];
        return reinterpret_cast<const TensorMap *>(p.device_maps.address + set * p.device_maps.batch_stride)[index];
    }

private:
    int set = -1;
};
