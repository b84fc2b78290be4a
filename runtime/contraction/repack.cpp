#include "runtime/contraction/repack.h"

#include "runtime/arithmetic.h"

#include <algorithm>

namespace sylvite::runtime {

abi::Matrix Repacker::add(const abi::Matrix &from, int rows, int element_bytes, bool keep_broadcasts) {
    abi::RepackJob &job = params_.jobs[count_++];
    std::tie(job.from, job.rows, job.k, job.element_bytes) = std::tuple(from, rows, request_.k, element_bytes);
    job.to.outer_stride = divide_up(request_.k * element_bytes, 128) * 128 / element_bytes;
    job.to.inner_stride = 1;
    job.row_tiles = static_cast<int>(divide_up(rows, abi::repack_tile_rows));
    job.k_tiles = static_cast<int>(divide_up(request_.k * element_bytes, abi::repack_tile_bytes));
    job.tiles = 1LL * job.row_tiles * job.k_tiles;
    long long elements = job.to.outer_stride * rows;
    for (int d = 0; d < abi::max_batch_dims; d++) {
        const bool is_shared = from.batch_stride[d] == 0 && from.pointers == 0 && keep_broadcasts;
        job.batch[d] = is_shared ? 1 : static_cast<int>(request_.batch[d]);
        job.to.batch_stride[d] = job.batch[d] == 1 ? 0 : elements;
        elements *= job.batch[d];
        job.tiles *= job.batch[d];
    }
    job.to.data = static_cast<long long>(call_.scratch(elements * element_bytes));
    return job.to;
}

void Repacker::launch(const abi::KernelTable &table) {
    if (count_ == 0) return;
    const abi::KernelRecord &kernel = *candidates(table, abi::Role::repack, call_.device())[0];
    const long long tiles = std::ranges::max(params_.jobs, {}, &abi::RepackJob::tiles).tiles;
    call_.launch(kernel, {{tiles, count_, 1}, {kernel.threads, 1, 1}}, &params_, nullptr);
}

} // namespace sylvite::runtime
