// Folds of whole rows, for a warp that holds all of a tile's columns. Each thread carries its totals from one subtile
// to the next, so that a tile leaves one partial total for each row.
#pragma once
#include "tile/row_totals.cuh"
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
            EACH (half, 2) {
                Totals &carried = folds.totals[half];
                auto so_far = carried.template of<Fold>(fold);
                EACH (group, Layout::columns / step) {
                    const auto *own = terms + group * step / 2 + half * 2;
                    auto total = Fold::of(own[0], own[1]);
                    EACH (i, step / 8 - 1) total = Fold::of(total, Fold::of(own[4 * i + 4], own[4 * i + 5]));
                    if (group * step < columns) so_far = Fold::of(so_far, total);
                }
                carried.template set<Fold>(fold, so_far);
            }
            EACH (i, Part::size) terms[i] = folds.totals[Layout::row(i) / 8].template of<Fold>(fold);
        }

        template <class Fold>
        INLINE bool needs_fold(int, const int (&only_column)[Part::size]) const {
            return this->warp_may_hold(only_column);
        }
    };

    template <class Part>
    INLINE Carrier<Part> carry(const Part &part, int columns) {
        return {part, *this, columns};
    }

    /// Ends a block. `first_m` is this lane's first row, in the tile.
    INLINE void publish(Output out, const TileCoord &coord, int first_m) {
        const int run = u32(coord.n) / out.used_n(), half = lane_index() % 2, m = coord.m + first_m + half * 8;
        // A quad's even lanes gather its upper row, and its odd lanes the lower.
        Totals own, sent;
        EACH (fold, Totals::count) {
            own.word[fold] = half ? totals[1].word[fold] : totals[0].word[fold];
            sent.word[fold] = half ? totals[0].word[fold] : totals[1].word[fold];
        }
        own.merge(sent.of_lane(1));
        own.merge(own.of_lane(2));
        if (lane_index() % 4 < 2 && m < out.end_m(coord) && coord.n < out.p.n)
            EACH (fold, Totals::count)
                *partial_total<u32, Output::batch_dims>(out.p.folds, fold, coord.batch, run, m) = own.word[fold];
        EACH (i, 2) totals[i] = Totals::identity();
    }

private:
    using Totals = RowTotals<Epilogue>;

    Totals totals[2] = {Totals::identity(), Totals::identity()};
};
