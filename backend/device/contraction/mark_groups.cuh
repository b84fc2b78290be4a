// Marks the rows of a grouped product that start a group. A thread takes one.
#pragma once
#include "tile/group_search.cuh"

template <class Algorithm>
INLINE void run_mark_groups(const FindGroupsParams &p, const Algorithm &algorithm) {
    let_next_kernel_start();
    wait_for_previous_kernel();
    mark_group_starts(p, algorithm, p.first_m, blockIdx.x * blockDim.x + threadIdx.x,
                      reinterpret_cast<u32 *>(p.group_starts));
}
