// Folds of whole rows, for a warp that holds all of a tile's columns. Each thread carries its totals from one subtile
// to the next, so that a tile leaves one partial total for each row.
#pragma once
#include "tile/subtile.cuh"
#include "tile/subtile_layouts.cuh"

/// For a block of 16 rows at a time.
template <class Output, class Epilogue>
class CarriedFolds {
public:
    /// A subtile whose folds of rows end here.
    template <class Part>
    struct Carrier : Part {
        CarriedFolds &folds;
        int columns; // From the subtile's first to where the tile's outputs end.

        template <class Fold>
        INLINE void fold_rows(int fold, typename Fold::Value (&terms)[Part::size]) const {
            using Layout = Fragment<2 * Part::size>;
            constexpr int step = Output::N::narrows ? at_most(Output::N::step, 16) : 16;
            if (!Part::is_usual)
                EACH (i, Part::size) terms[i] = this->inside(i) ? terms[i] : Fold::identity();
            EACH (group, Layout::columns / step)
                EACH (half, 2) {
                    const auto *own = terms + group * step / 2 + half * 2;
                    auto total = Fold::of(own[0], own[1]);
                    EACH (i, step / 8 - 1) total = Fold::of(total, Fold::of(own[4 * i + 4], own[4 * i + 5]));
                    u32 &carried = folds.totals[fold][half];
                    if (group * step < columns)
                        carried = to_word(Fold::of(from_word<typename Fold::Value>(carried), total));
                }
        }
    };

    INLINE CarriedFolds() { clear(); }

    template <class Part>
    INLINE Carrier<Part> carry(const Part &part, int columns) {
        return {part, *this, columns};
    }

    /// Ends a block. `first_m` is this lane's first row, in the tile.
    INLINE void publish(Output out, const TileCoord &coord, int first_m) {
        const int run = u32(coord.n) / out.used_n(), half = lane_index() % 4, m = coord.m + first_m + half * 8;
        Epilogue::for_each_row_fold([&]<class Fold>(int fold, Fold) INLINE_LAMBDA {
            using Value = typename Fold::Value;
            const Value upper = fold_lanes<Fold>(from_word<Value>(totals[fold][0]), 4);
            const Value lower = fold_lanes<Fold>(from_word<Value>(totals[fold][1]), 4);
            if (half < 2 && m < out.end_m(coord) && coord.n < out.p.n)
                *partial_total<Value, Output::batch_dims>(out.p.folds, fold, coord.batch, run, m) =
                    half ? lower : upper;
        });
        clear();
    }

private:
    INLINE void clear() {
        Epilogue::for_each_row_fold([&]<class Fold>(int fold, Fold) INLINE_LAMBDA {
            EACH (half, 2) totals[fold][half] = to_word(Fold::identity());
        });
    }

    u32 totals[at_least(Epilogue::row_folds, 1)][2];
};
