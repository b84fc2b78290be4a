// The epilogue of persistent kernels: each thread finishes its outputs where they lie, and hands them to a sink.
#pragma once
#include "tile/carried_folds.cuh"

/// `is_alone` says that no other warp of its scheduler runs an epilogue at the same time. With `carries_folds`, a fold
/// of rows leaves one partial total for the whole tile.
template <class Output, class Epilogue, class Sink, bool is_alone, bool carries_folds = false>
class RegisterEpilogue {
public:
    INLINE RegisterEpilogue(Output out, const Epilogue &epilogue, Sink &sink)
        : out(out), epilogue(epilogue), sink(sink) {}

    /// `fill(accumulator, subtile, is_constant)` gives a subtile its accumulator.
    template <class AnyBroadcasts, class Fill>
    INLINE void finish_tile(const AnyBroadcasts &broadcasts, const TileCoord &coord, Fill fill) {
        const auto subtile_at = [&]<bool is_unrolled>(u32 index) {
            Subtile<Layout, Output, AnyBroadcasts, Epilogue::sums, is_unrolled, is_unrolled && overhangs> subtile{
                out, broadcasts, coord, sink.first_m(index * pieces),
                sink.first_n(index * pieces, Epilogue::aux_operands > 0 || Epilogue::granule > 1)};
            fill(subtile.accumulator, index, is_unrolled || Layout::columns > 64);
            return subtile;
        };
        const auto rolled = [&](u32 index) { return subtile_at.template operator()<false>(index); };
        const auto unrolled = [&](u32 index) { return subtile_at.template operator()<true>(index); };
        if (largest.is_wanted(out.p)) {
#pragma unroll 1
            for (u32 index = 0; index < subtiles; index++)
                if (uses(index)) epilogue.fold_maximum(rolled(index), largest.value);
        }
        if constexpr (Epilogue::is_light && Sink::has_tma) {
            // The unrolled code has only the usual way of storing, since jumps over others miss the instruction cache.
            if ((!Epilogue::has_output || out.p.store == Output::usual_store) && operands_hold_runs(coord))
                return finish_unrolled(coord, unrolled);
        }
        // There are no registers for a copy of a wide subtile.
#pragma unroll(Layout::columns > 64 ? subtiles : 1)
        for (u32 index = 0; index < subtiles; index++) {
            Results results = {};
            if (uses(index)) finish(rolled(index), index, results);
            publish_folds(coord, index);
            for_each_piece(index, results,
                           [&](u32 own, const auto &piece) { sink.template put<false>(coord, own, piece); });
        }
    }

    INLINE void close() {
        sink.close();
        largest.publish(out.p);
    }

private:
    /// A subtile holds all the columns of a fold, and reaches the sink in pieces if that is wider than the sink's.
    static constexpr int fold_columns = carries_folds ? Epilogue::block_columns : Epilogue::fold_columns;
    static constexpr int pieces = at_least(fold_columns / Sink::Layout::columns, 1);
    using Layout = Either<pieces == 1, typename Sink::Layout, RowsAlongM<pieces * Sink::Layout::columns>>;
    using Results = Packed<Output::element_bytes, Layout::size>;
    static constexpr int subtiles = Sink::subtiles / pieces, outputs = subtiles * Layout::size;

    /// Whether the last tile of a row may take the unrolled code too. In a single wave, all would wait for it
    /// otherwise.
    static constexpr bool overhangs = Epilogue::granule <= 8 && (Epilogue::granule > 1 || Epilogue::more_outputs > 0);

    INLINE bool uses(u32 subtile) const { return sink.uses(subtile * pieces); }

    template <class Part>
    INLINE void finish(const Part &subtile, u32 index, Results &results) {
        if constexpr (carries_folds) {
            const int width = out.end_n(subtile.coord) - subtile.coord.n;
            epilogue.finish(folds.carry(subtile, width - Sink::column_of(index * pieces)), results);
        } else {
            epilogue.finish(subtile, results);
        }
    }

    /// After each subtile, used or not.
    INLINE void publish_folds(const TileCoord &coord, u32 index) {
        if constexpr (carries_folds)
            if (Sink::column_of((index + 1) * pieces) == 0) folds.publish(out, coord, sink.first_m(index * pieces));
    }

    template <class Put>
    static INLINE void for_each_piece(u32 subtile, const Results &results, Put put) {
        if constexpr (!Epilogue::has_output) return;
        EACH (i, pieces) {
            typename Sink::Results piece;
            EACH (word, piece.words) piece.word[word] = results.word[i * piece.words + word];
            put(subtile * pieces + i, piece);
        }
    }

    /// How many subtiles are computed before any is stored.
    static constexpr int subtiles_at_once() {
        if (Layout::columns > 32) return 1;
        // An auxiliary operand comes from L2, and a group waits for that only once. Neighbours often load the same.
        constexpr int of_granule = at_most(Epilogue::granule, 128) / Layout::columns;
        constexpr int in_64_registers = 64 * 32 / at_least(Epilogue::aux_bits, 32) / Layout::size;
        if (Epilogue::aux_operands > 1) return at_least(at_most(in_64_registers, 4), at_least(of_granule, 1));
        const int least = Epilogue::aux_operands > 0 && Layout::columns == 32 ? 64 / Layout::size : 1;
        // A long epilogue has registers for all its results only while they are few.
        const bool has_room = Epilogue::is_brief || (is_alone && outputs * Epilogue::products <= 128);
        if (!has_room || Epilogue::writes_more) return least;
        if (Output::M::narrows || Output::N::narrows) return at_least(64 / Layout::columns, least);
        const bool loads_much = Epilogue::n_broadcasts > 1 && outputs > 96;
        return at_least(loads_much ? 32 / Layout::size : subtiles, least);
    }
    static constexpr int at_once = subtiles_at_once();

    /// The arithmetic of several subtiles comes first, with no branch or barrier to keep its loads apart.
    template <class SubtileAt>
    INLINE void finish_unrolled(const TileCoord &coord, SubtileAt subtile_at) {
        EACH (group, divide_up(subtiles, at_once)) {
            const int first = group * at_once, count = at_most(at_once, subtiles - first);
            Results results[at_once] = {}; // If left undefined, they would hold registers for good.
            bool is_used = false;
            EACH (i, at_once) is_used |= i < count && uses(first + i);
            if (is_used || carries_folds) {
                EACH (i, at_once) {
                    if (i < count && (!Epilogue::writes_more || uses(first + i)))
                        finish(subtile_at(first + i), first + i, results[i]);
                    if (i < count) publish_folds(coord, first + i);
                }
            }
            EACH (i, at_once)
                if (i < count)
                    for_each_piece(first + i, results[i],
                                   [&](u32 own, const auto &piece) { sink.put_or_hold(coord, own, piece); });
        }
    }

    /// Whether this tile can load every auxiliary operand by whole runs, with no test of its edges.
    INLINE bool operands_hold_runs(const TileCoord &coord) const {
        const bool is_whole = (Epilogue::aux_operands + Epilogue::more_outputs == 0 && Epilogue::granule == 1) ||
                              coord.n + sink.reach_n() <= out.p.n || (overhangs && out.p.n % 16 == 0);
        return ::operands_hold_runs<Layout>(epilogue, coord, is_whole);
    }

    const Output out;
    const Epilogue &epilogue;
    Sink &sink;
    RunningMaximum<Epilogue> largest;
    CarriedFolds<Output, Epilogue> folds;
};
