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

void RepackJobs::add(const abi::RepackJob &job, int shared_bytes) {
    params_.jobs[count_++] = job;
    shared_bytes_ = std::max(shared_bytes_, shared_bytes);
}

void RepackJobs::launch(Call &call, const abi::KernelTable &table, const void *arguments) const {
    if (count_ == 0) return;
    const abi::KernelRecord &kernel = *candidates(table, role_, call.device())[0];
    const long long tiles = std::ranges::max(params_.jobs, {}, &abi::RepackJob::tiles).tiles;
    call.launch(kernel, {{tiles, count_, 1}, {kernel.threads, 1, 1}, {1, 1, 1}, shared_bytes_}, &params_, arguments);
}

OperandSource::OperandSource(const abi::ContractionRequest &request, const abi::ContractionTraits &traits,
                             Piece::Axis rows, bool is_repacked)
    : parts_(rows == Piece::m ? std::span(&request.a, 1) : std::span<const abi::Matrix>(request.b, traits.products)),
      reads_(rows == Piece::m ? request.a_reads : request.b_reads), rows_(rows), k_(request.k),
      element_bytes_(rows == Piece::m ? traits.a_bytes : traits.b_bytes), terms_(traits.terms),
      run_(rows == Piece::m ? traits.a_run : traits.b_run) {
    if (!is_repacked) return;
    need_.unit_bytes = pitch_bytes(terms_ * term_stride() * element_bytes_) * std::ssize(parts_);
    need_.grows_along[rows] = true;
    // Batches that share the operand share its copy.
    for (size_t d = 0; d < abi::max_batch_dims; d++)
        need_.grows_along[Piece::batch + d] =
            reads_.index_extent[d] == 0 && std::ranges::any_of(parts_, [&](const abi::Matrix &part) {
                return part.batch_stride[d] != 0 || part.pointers != 0;
            });
    for (const long long extent : reads_.index_extent) need_.unit_bytes *= std::max(extent, 1LL);
}

long long OperandSource::term_stride() const {
    const int step = terms_ > 1 ? planning::term_alignment : 16 / element_bytes_;
    return divide_up(k_, step) * step;
}

int OperandSource::tile_k() const {
    return reads_.is_computed != 0 ? abi::packed_tile_runs(terms_, run_ * element_bytes_) * run_
                                   : abi::repack_tile_bytes / element_bytes_;
}

Piece OperandSource::own_piece(Piece piece) const {
    for (size_t d = 0; d < abi::max_batch_dims; d++)
        if (reads_.index_extent[d] > 0)
            std::tie(piece.first[Piece::batch + d], piece.extent[Piece::batch + d]) =
                std::pair(0, reads_.index_extent[d]);
    return piece;
}

void OperandSource::allocate(Call &call, const Piece &largest) {
    if (need_.unit_bytes > 0)
        scratch_ = static_cast<long long>(call.scratch(static_cast<size_t>(need_.bytes_for(largest))));
}

Piece OperandSource::describe(const Piece &piece, const Piece &all, abi::OperandParams &operand, RepackJobs &copies,
                              RepackJobs &formulas) {
    if (need_.unit_bytes == 0) {
        std::ranges::copy(parts_, operand.view);
        operand.gathered_vectors = static_cast<int>(reads_.gathered_vectors);
        return own_piece(all);
    }
    const bool is_copied = copied_ && need_.is_shared_by(*copied_, piece);
    const long long part_bytes = static_cast<long long>(need_.bytes_for(piece)) / std::ssize(parts_);
    for (int part = 0; part < std::ssize(parts_); part++) {
        abi::RepackJob job = job_for(part, own_piece(piece));
        job.to.data = scratch_ + part * part_bytes;
        operand.view[part] = job.to;
        operand.corner = job.corner;
        if (is_copied) continue;
        if (reads_.is_computed != 0) {
            formulas.add(job, terms_ * abi::repack_tile_rows * (tile_k() * element_bytes_ + 16));
        } else {
            copies.add(job, 0);
        }
    }
    copied_ = piece;
    return own_piece(piece);
}

abi::RepackJob OperandSource::job_for(int part, const Piece &piece) const {
    abi::RepackJob job{};
    job.from = parts_[part];
    job.side = rows_ == Piece::m ? 0 : 1;
    job.part = part;
    job.term_stride = static_cast<int>(term_stride());
    job.takes_runs = reads_.takes_runs != 0;
    job.lanes_cross_rows = reads_.lanes_cross_rows != 0;
    job.corner.row = static_cast<int>(piece.first[rows_]);
    job.rows = static_cast<int>(piece.extent[rows_]);
    job.k = static_cast<int>(k_);
    job.element_bytes = element_bytes_;
    job.to.outer_stride = pitch_bytes(terms_ * term_stride() * element_bytes_) / element_bytes_;
    job.to.inner_stride = 1;
    job.row_tiles = static_cast<int>(divide_up(job.rows, abi::repack_tile_rows));
    job.k_tiles = static_cast<int>(divide_up(term_stride(), tile_k()));
    job.tiles = 1LL * job.row_tiles * job.k_tiles;
    long long elements = job.to.outer_stride * job.rows;
    for (size_t d = 0; d < abi::max_batch_dims; d++) {
        const size_t axis = Piece::batch + d;
        job.corner.batch[d] = static_cast<int>(piece.first[axis]);
        job.batch[d] = need_.grows_along[axis] || reads_.index_extent[d] > 0 ? static_cast<int>(piece.extent[axis]) : 1;
        job.to.batch_stride[d] = job.batch[d] == 1 ? 0 : elements;
        elements *= job.batch[d];
        job.tiles *= job.batch[d];
    }
    return job;
}

} // namespace sylvite::runtime
