// Builds tensor maps on the device, where the addresses of batches that are given by pointers are known.
#pragma once
#include "instructions/grid.cuh"
#include "tile/coordinates.cuh"

using sylvite::abi::BuildMapsParams;
using sylvite::abi::MapFields;
using sylvite::abi::MapSet;

#define SET_FIELD(field, type, operands, ...)                                                                          \
    asm volatile("tensormap.replace.tile." field ".shared::cta.b1024." type " [%0], " operands ";" ::"r"(map),         \
                 __VA_ARGS__                                                                                           \
                 : "memory")

template <int dimension = 0>
INLINE void set_dimensions(u32 map, const MapFields &fields) {
    if constexpr (dimension < 5) {
        if (dimension >= fields.rank) return;
        SET_FIELD("box_dim", "b32", "%1, %2", "n"(dimension), "r"(fields.box[dimension]));
        SET_FIELD("global_dim", "b32", "%1, %2", "n"(dimension), "r"(u32(fields.extents[dimension])));
        SET_FIELD("element_stride", "b32", "%1, %2", "n"(dimension), "r"(1));
        if constexpr (dimension > 0)
            SET_FIELD("global_stride", "b64", "%1, %2", "n"(dimension - 1), "l"(fields.strides[dimension - 1]));
        set_dimensions<dimension + 1>(map, fields);
    }
}

/// The map starts as zeros, which stand for no interleaving, and zeros past its edges.
INLINE void set_fields(u32 map, const MapFields &fields) {
    SET_FIELD("rank", "b32", "%1", "r"(fields.rank - 1));
    set_dimensions(map, fields);
    // These two take only constants.
    if (fields.element_bytes == 1) SET_FIELD("elemtype", "b32", "%1", "n"(0));
    if (fields.element_bytes == 2) SET_FIELD("elemtype", "b32", "%1", "n"(1));
    if (fields.element_bytes == 4) SET_FIELD("elemtype", "b32", "%1", "n"(2));
    const int row_bytes = fields.box[0] * fields.element_bytes;
    if (row_bytes == 32) SET_FIELD("swizzle_mode", "b32", "%1", "n"(1));
    if (row_bytes == 64) SET_FIELD("swizzle_mode", "b32", "%1", "n"(2));
    if (row_bytes == 128) SET_FIELD("swizzle_mode", "b32", "%1", "n"(3));
}

INLINE void run_build_maps(const BuildMapsParams &p) {
    __shared__ __align__(128) u32 drafts[MapSet::size][32];
    const int warp = warp_index();
    const MapFields &fields = (&p.fields.a[0])[warp];
    let_next_kernel_start();
    drafts[warp][lane_index()] = 0;
    __syncwarp();
    const u32 map = shared_address(drafts[warp]);
    if (fields.rank > 0 && lane_index() == 0) set_fields(map, fields);
    wait_for_previous_kernel(); // It may write the pointers, or use the same scratch memory.
    if (fields.rank == 0) return;
    const i64 *pointers = reinterpret_cast<const i64 *>(fields.pointers);
    const i64 address = pointers ? pointers[p.first_batch + blockIdx.x] : fields.address;
    if (lane_index() == 0) SET_FIELD("global_address", "b64", "%1", "l"(address));
    __syncwarp();
    asm volatile(
        "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(
            &reinterpret_cast<MapSet *>(p.sets)[blockIdx.x].a[0] + warp),
        "r"(map)
        : "memory");
}
