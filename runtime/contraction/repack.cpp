#include "runtime/contraction/repack.h"

#include <algorithm>

namespace sylvite::runtime {
namespace {

/// Rows start on lines of the cache, unless the padding would be most of them.
long long pitch_bytes(long long row_bytes) {
    const long long step = row_bytes > 64 ? 128 : 16;
    return divide_up(row_bytes, step) * step;
}

} // namespace

void RepackJobs::launch(Call &call, const abi::KernelTable &table) const {
    if (count_ == 0) return;
    const abi::KernelRecord &kernel = *candidates(table, abi::Role::repack, call.device())[0];
    const long long tiles = std::ranges::max(params_.jobs, {}, &abi::RepackJob::tiles).tiles;
    call.launch(kernel, {{tiles, count_, 1}, {kernel.threads, 1, 1}}, &params_, nullptr);
}

OperandSource::OperandSource(std::span<const abi::Matrix> parts, Piece::Axis rows, long long k, int element_bytes,
                             bool is_repacked)
    : parts_(parts), rows_(rows), k_(k), element_bytes_(element_bytes) {
    if (!is_repacked) return;
    need_.unit_bytes = pitch_bytes(k * element_bytes) * std::ssize(parts);
    need_.grows_along[rows] = true;
    // Batches that share the operand share its copy.
    for (size_t d = 0; d < abi::max_batch_dims; d++)
        need_.grows_along[Piece::batch + d] = std::ranges::any_of(
            parts, [&](const abi::Matrix &part) { return part.batch_stride[d] != 0 || part.pointers != 0; });
}

void OperandSource::allocate(Call &call, const Piece &largest) {
    if (need_.unit_bytes > 0)
        scratch_ = static_cast<long long>(call.scratch(static_cast<size_t>(need_.bytes_for(largest))));
}

Piece OperandSource::describe(const Piece &piece, const Piece &all, abi::OperandParams &operand, RepackJobs &jobs) {
    if (need_.unit_bytes == 0) {
        std::ranges::copy(parts_, operand.view);
        return all;
    }
    const bool is_copied = copied_ && need_.is_shared_by(*copied_, piece);
    const long long part_bytes = static_cast<long long>(need_.bytes_for(piece)) / std::ssize(parts_);
    for (int part = 0; part < std::ssize(parts_); part++) {
        abi::RepackJob job = job_for(parts_[part], piece);
        job.to.data = scratch_ + part * part_bytes;
        operand.view[part] = job.to;
        operand.corner = job.corner;
        if (!is_copied) jobs.add(job);
    }
    copied_ = piece;
    return piece;
}

abi::RepackJob OperandSource::job_for(const abi::Matrix &from, const Piece &piece) const {
    abi::RepackJob job{};
    job.from = from;
    job.corner.row = static_cast<int>(piece.first[rows_]);
    job.rows = static_cast<int>(piece.extent[rows_]);
    job.k = static_cast<int>(k_);
    job.element_bytes = element_bytes_;
    job.to.outer_stride = pitch_bytes(k_ * element_bytes_) / element_bytes_;
    job.to.inner_stride = 1;
    job.row_tiles = static_cast<int>(divide_up(job.rows, abi::repack_tile_rows));
    job.k_tiles = static_cast<int>(divide_up(k_ * element_bytes_, abi::repack_tile_bytes));
    job.tiles = 1LL * job.row_tiles * job.k_tiles;
    long long elements = job.to.outer_stride * job.rows;
    for (size_t d = 0; d < abi::max_batch_dims; d++) {
        const size_t axis = Piece::batch + d;
        job.corner.batch[d] = static_cast<int>(piece.first[axis]);
        job.batch[d] = need_.grows_along[axis] ? static_cast<int>(piece.extent[axis]) : 1;
        job.to.batch_stride[d] = job.batch[d] == 1 ? 0 : elements;
        elements *= job.batch[d];
        job.tiles *= job.batch[d];
    }
    return job;
}

} // namespace sylvite::runtime
