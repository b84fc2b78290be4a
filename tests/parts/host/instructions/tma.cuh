// Records each copy that would have been issued.
#pragma once
#include "abi/contraction_params.h"
#include "instructions/barriers.cuh"

#include <vector>

struct Corner {
    int at[5];
};

struct IssuedCopy {
    const u8 *to;
    const sylvite::abi::TensorMap *map;
    Corner corner;
    u16 receivers; // 0 for the issuing block alone.
};
inline std::vector<IssuedCopy> issued_copies;

template <int rank>
void tma_load(u8 *to, const sylvite::abi::TensorMap &map, Corner corner, Barrier &, u64) {
    issued_copies.push_back({to, &map, corner, 0});
}

template <int rank>
void tma_multicast(u8 *to, const sylvite::abi::TensorMap &map, Corner corner, Barrier &, u64, u16 receivers) {
    issued_copies.push_back({to, &map, corner, receivers});
}

template <int rank>
void tma_prefetch(const sylvite::abi::TensorMap &, Corner, u64) {}

inline bool is_elected_lane() {
    return true;
}

inline u32 hoisted(u32 value) {
    return value;
}

inline void acquire_map(const sylvite::abi::TensorMap &) {}
