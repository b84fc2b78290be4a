// Holds the partial totals of a product's folds along n, and launches the pass that finishes them.
#pragma once
#include "runtime/call.h"
#include "runtime/contraction/pieces.h"

namespace sylvite::runtime {

/// Half a block, so that it and the copies of both operands stay within a call's limit.
constexpr long long most_fold_bytes = most_scratch_block_bytes / 2;

/// It does nothing for a contraction that has no such folds.
class RowFolds {
public:
    /// Each row leaves `runs` partial totals of each fold. Kernels that fold whole tiles know only one order of those.
    RowFolds(Call &call, const abi::KernelTable &table, long long runs, bool may_lie_by_rows);

    [[nodiscard]] const ScratchNeed &need() const { return need_; }
    /// Loads the finishing kernel too.
    void allocate(const Piece &largest);
    [[nodiscard]] abi::FoldParams describe(const Piece &piece) const;
    /// Once all the columns of that piece's rows have been launched.
    void finish(const Piece &piece, const void *arguments) const;

private:
    [[nodiscard]] int rows_in_a_block(const Piece &piece) const;

    Call &call_;
    const abi::KernelRecord *kernel_ = nullptr;
    long long runs_, scratch_ = 0;
    bool may_lie_by_rows_;
    ScratchNeed need_;
};

} // namespace sylvite::runtime
