// Lists the tiles of grouped rows, for a kernel that does not do so itself. It is a single block.
#pragma once
#include "tile/group_search.cuh"

using sylvite::abi::find_groups_threads;

template <class Algorithm>
INLINE void run_find_groups(const FindGroupsParams &p, const Algorithm &algorithm) {
    __shared__ GroupSearch<find_groups_threads, 32 * find_groups_threads> search;
    let_next_kernel_start();
    wait_for_previous_kernel();
    search.list_tiles(p, algorithm);
}
