// The partial totals of all of an algorithm's folds of one row. They merge together, since a sum may follow a peak.
#pragma once
#include "tile/epilogue_operands.cuh"
#include "tile/fold_partials.cuh"

template <class Epilogue>
struct RowTotals {
    static constexpr int count = at_least(Epilogue::row_folds, 1);
    u32 word[count];

    template <class Fold>
    INLINE typename Fold::Value of(int fold) const {
        return from_word<typename Fold::Value>(word[fold]);
    }

    static INLINE RowTotals identity() {
        RowTotals totals;
        Epilogue::for_each_row_fold([&]<class Fold>(int fold, Fold)
                                        INLINE_LAMBDA { totals.word[fold] = to_word(Fold::identity()); });
        return totals;
    }

    /// If that total is a peak, its sums follow it.
    template <class Fold>
    INLINE void set(int fold, typename Fold::Value total) {
        const float before = from_word<float>(word[fold]);
        word[fold] = to_word(total);
        Epilogue::for_each_row_fold([&]<class Other>(int other, Other) INLINE_LAMBDA {
            if constexpr (IsRescaled<Other>)
                if (Other::peak == fold)
                    word[other] = to_word(of<Other>(other) * Other::factor(before, of<Other>(fold)));
        });
    }

    /// A peak comes before its sums.
    INLINE void merge(const RowTotals &other) {
        Epilogue::for_each_row_fold([&]<class Fold>(int fold, Fold) INLINE_LAMBDA {
            auto part = other.template of<Fold>(fold);
            if constexpr (IsRescaled<Fold>)
                part *= Fold::factor(other.template of<Fold>(Fold::peak), of<Fold>(Fold::peak));
            set<Fold>(fold, Fold::of(of<Fold>(fold), part));
        });
    }

    /// Those of the lane whose index differs by this bit.
    INLINE RowTotals of_lane(int bit) const {
        RowTotals other;
        EACH (fold, count) other.word[fold] = __shfl_xor_sync(~0u, word[fold], bit);
        return other;
    }
};
