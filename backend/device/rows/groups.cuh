// Which rows a block takes.
#pragma once
#include "abi/row_params.h"
#include "instructions/grid.cuh"

using sylvite::abi::RowParams;

/// Groups of rows take two dimensions of the grid, since each of those is short. The last few may not exist.
INLINE u32 group_index(u32 first_of_launch) {
    return first_of_launch + blockIdx.z * gridDim.y + blockIdx.y;
}

/// A position among the row dimensions.
template <int row_dims>
struct RowIndex {
    int at[sylvite::abi::max_row_dims];

    /// Dimensions before `first` are left at 0.
    INLINE RowIndex(const RowParams &p, i64 index, int first) : at{} {
        EACH (d, row_dims) {
            if (d < first) continue;
            if (d == row_dims - 1 || index < p.rows[d]) {
                at[d] = int(index);
                index = 0;
            } else {
                at[d] = int(index % p.rows[d]);
                index /= p.rows[d];
            }
        }
    }
};

/// The kernel of a walker whose block takes one group of rows. `Passes` is the printed algorithm.
template <class Walker, class Passes, class Args>
INLINE void run_group(const RowParams &p, const Args &args) {
    __shared__ typename Walker::Exchange exchange;
    if (group_index(p.first_group) >= p.groups) return;
    Walker walker(p, exchange);
    let_next_kernel_start();
    wait_for_previous_kernel();
    Passes::compute(args, walker);
}
