#include "runtime/contraction/folds.h"

#include <bit>

namespace sylvite::runtime {
namespace {

constexpr long long word_bytes = 4;
constexpr int words_in_a_sector = 8;

} // namespace

RowFolds::RowFolds(Call &call, const abi::KernelTable &table, long long runs, bool may_lie_by_rows)
    : call_(call), runs_(runs), may_lie_by_rows_(may_lie_by_rows) {
    if (table.contraction.row_folds == 0) return;
    kernel_ = candidates(table, abi::Role::finish_folds, call.device())[0];
    need_.unit_bytes = word_bytes * table.contraction.row_folds * runs;
    need_.grows_along.fill(true);
    need_.grows_along[Piece::n] = false;
}

void RowFolds::allocate(const Piece &largest) {
    if (kernel_ != nullptr) call_.load(*kernel_);
    if (need_.unit_bytes > 0)
        scratch_ = static_cast<long long>(call_.scratch(static_cast<size_t>(need_.bytes_for(largest))));
}

/// Long rows get more threads each, while the GPU has room. That changes the order of their sums.
int RowFolds::rows_in_a_block(const Piece &piece) const {
    const auto wants_more_threads = [&](int rows) {
        if (runs_ * rows <= 1LL * abi::finish_folds_in_flight * abi::finish_folds_threads) return false;
        if (call_.is_batch_invariant()) return rows > words_in_a_sector;
        return divide_up(piece.extent[Piece::m], rows / 2) * piece.batches() <= call_.device().multiprocessors;
    };
    int rows = 32;
    while (rows > 1 && wants_more_threads(rows)) rows /= 2;
    return rows;
}

abi::FoldParams RowFolds::describe(const Piece &piece) const {
    abi::FoldParams p{};
    if (kernel_ == nullptr) return p;
    p.m = static_cast<int>(piece.extent[Piece::m]);
    p.runs = static_cast<int>(runs_);
    p.per_fold = piece.batches() * runs_ * p.m;
    p.by_rows = may_lie_by_rows_ && rows_in_a_block(piece) < words_in_a_sector;
    // Kernels count rows and batches in the whole product.
    long long matrix = 0;
    for (size_t d = abi::max_batch_dims; d-- > 0;) {
        p.batch[d] = static_cast<int>(piece.extent[Piece::batch + d]);
        matrix = matrix * p.batch[d] + piece.first[Piece::batch + d];
    }
    p.partials = scratch_ - word_bytes * (matrix * runs_ * p.m + piece.first[Piece::m] * (p.by_rows ? runs_ : 1));
    return p;
}

void RowFolds::finish(const Piece &piece, const void *arguments) const {
    if (kernel_ == nullptr) return;
    const int rows = rows_in_a_block(piece), first_m = static_cast<int>(piece.first[Piece::m]);
    abi::FinishFoldsParams params{describe(piece), first_m, 0, {}, std::countr_zero(static_cast<unsigned>(rows))};
    params.end_m = first_m + params.folds.m;
    for (size_t d = 0; d < abi::max_batch_dims; d++)
        params.first_batch[d] = static_cast<int>(piece.first[Piece::batch + d]);
    call_.launch(*kernel_, {{divide_up(params.folds.m, rows) * piece.batches(), 1, 1}, {kernel_->threads, 1, 1}},
                 &params, arguments);
}

} // namespace sylvite::runtime
