// The epilogue of persistent kernels whose fragments' rows lie along n, where a thread needs more than its own sums: a
// fold, a neighbour or a second product. The sums pass through shared memory, a few of m at a time, and come back as
// runs along n. Outputs leave from there by vectors.
#pragma once
#include "tile/early_loads.cuh"
#include "tile/subtile_layouts.cuh"

struct TransposingEpilogueShape {
    int threads; // That share a tile.
    int round;   // How much of m they turn at once.
    int buffers; // With one, a round takes two barriers.
};

template <class Output, class Epilogue, TransposingEpilogueShape shape>
class TransposingEpilogue {
    static constexpr int tile_m = Output::M::size, tile_n = Output::N::size;
    static constexpr int pitch = tile_n * Epilogue::products + 4; // Keeps a fragment's stores on distinct banks.

public:
    struct alignas(16) Buffers {
        float sums[shape.buffers][shape.round][pitch];
    };

    /// `first_row` is this warp's, and `barrier` belongs to the threads that share the tile.
    INLINE TransposingEpilogue(Output out, const Epilogue &epilogue, Buffers &buffers, int first_row, int barrier)
        : out(out), epilogue(epilogue), buffers(buffers), first_row(first_row), barrier(barrier) {}

    /// `range` is the part of the tile's m that this block finishes. It begins at a multiple of 16.
    template <class AnyBroadcasts, class Sums>
    INLINE void finish_tile(const AnyBroadcasts &broadcasts, const TileCoord &coord, ColumnRange range,
                            const Sums &accumulator) {
        if (range.begin >= range.end) return;
        if ((!Epilogue::has_output || out.p.store != Store::by_element) && coord.n + tile_n <= out.p.n &&
            operands_hold_runs<Layout>(epilogue, coord)) {
            finish_rounds<true>(broadcasts, coord, range, accumulator);
        } else {
            finish_rounds<false>(broadcasts, coord, range, accumulator);
        }
    }

    INLINE void close() { largest.publish(out.p); }

private:
    static constexpr int lanes = shape.threads / shape.round, runs = tile_n / 8 / lanes;
    static constexpr int rounds = divide_up(tile_m, shape.round);
    using Layout = RunsOfEight<runs, lanes>;
    using Element = typename Output::Element;
    using Results = Packed<Output::element_bytes, Layout::size>;

    static INLINE u32 thread() { return threadIdx.x % shape.threads; }
    static INLINE int own_row() { return thread() / lanes; }
    static INLINE int own_column() { return thread() % lanes * 8; }
    /// Each run's halves change places in every other 32 columns, so that eight lanes read from distinct banks.
    static INLINE int place_of(int column) { return (column & ~63) + ((column & 63) ^ (column & 32) / 8); }

    /// A thread's part of one row. The addresses are those of the tile's first row, so each round adds little to them.
    template <class AnyBroadcasts, bool is_usual>
    struct RowPart : Subtile<Layout, Output, AnyBroadcasts, Epilogue::sums, is_usual> {
        Element *outputs;
        u32 *partials;

        template <class Fold>
        INLINE void fold_rows(int fold, typename Fold::Value (&terms)[Layout::size]) const {
            this->template fold_blocks<Fold, tile_n>(terms);
            leave(fold, terms[0]);
        }

        template <class Fold>
        INLINE bool needs_fold(int fold, const int (&only_column)[Layout::size]) const {
            if (this->warp_may_hold(only_column)) return true;
            leave(fold, Fold::identity());
            return false;
        }

        template <class Value>
        INLINE void leave(int fold, Value total) const {
            if (this->first_n == 0 && this->inside(0))
                partials[fold * this->out.p.folds.per_fold + this->first_m] = to_word(total);
        }
    };

    template <bool is_usual, class AnyBroadcasts, class Sums>
    INLINE void finish_rounds(const AnyBroadcasts &broadcasts, const TileCoord &coord, ColumnRange range,
                              const Sums &accumulator) {
        using Part = RowPart<AnyBroadcasts, is_usual>;
        Element *const outputs = Output::is_nested ? nullptr : out.at(coord.batch, coord.m, coord.n + own_column());
        u32 *const partials =
            partial_total<u32, Output::batch_dims>(out.p.folds, 0, coord.batch, u32(coord.n) / tile_n, coord.m);
        const auto part_at = [&](int round) INLINE_LAMBDA {
            return Part{{out, broadcasts, coord, round * shape.round + own_row(), own_column()}, outputs, partials};
        };
        const int first = u32(range.begin) / shape.round, end = divide_up(range.end, shape.round);
        if constexpr (is_usual && Epilogue::is_light) {
            // Even and odd rounds each load their operands two rounds ahead.
            EarlyLoads<Part, Epilogue> loads[2];
            EACH (parity, 2) loads[parity].start(epilogue, part_at(first + (first + parity) % 2));
            put(accumulator, first);
            EACH (round, rounds) {
                if (round >= end) break;
                if (round < first) continue;
                finish_round(loads[round % 2].give_to(part_at(round)), range, accumulator, round);
                if (round + 2 < rounds) loads[round % 2].start(epilogue, part_at(round + 2));
            }
        } else {
            put(accumulator, first);
#pragma unroll 1
            for (int round = first; round < end; round++) finish_round(part_at(round), range, accumulator, round);
        }
    }

    /// The next round's sums are written while this one's are being read.
    template <class Part, class Sums>
    INLINE void finish_round(Part part, ColumnRange range, const Sums &accumulator, int round) {
        sync_threads(barrier, shape.threads);
        take(part.accumulator);
        if (shape.buffers == 1) sync_threads(barrier, shape.threads);
        current = shape.buffers - 1 - current;
        if (round + 1 < rounds) put(accumulator, round + 1);
        if (!range.holds(round * shape.round + warps_row)) return; // A fold needs the whole warp.
        if (largest.is_wanted(out.p)) epilogue.fold_maximum(part, largest.value);
        Results results;
        epilogue.finish(part, results);
        if constexpr (Epilogue::has_output) store(part, results);
    }

    /// Registers can't be indexed, so the round is found by a search over constants.
    template <int first = 0, int end = rounds, int blocks, int size>
    INLINE void put(const float (&accumulator)[blocks][size], int round) const {
        using Fragment = ::Fragment<shape.round>;
        if constexpr (end - first == 1) {
            auto &sums = buffers.sums[current];
            const int column = place_of(first_row + Fragment::lane_row());
            EACH (block, blocks)
                EACH (i, at_most(Fragment::size, size - first * Fragment::size))
                    sums[Fragment::lane_column() + Fragment::column(i)][column + block * 64 + Fragment::row(i)] =
                        accumulator[block][first * Fragment::size + i];
            asm volatile("// Round %0" ::"n"(first)); // Without this the search becomes a select over every register.
        } else if (round < (first + end) / 2) {
            put<first, (first + end) / 2>(accumulator, round);
        } else {
            put<(first + end) / 2, end>(accumulator, round);
        }
    }

    INLINE void take(float (&to)[Epilogue::sums][Layout::size]) const {
        const float *row = buffers.sums[current][own_row()];
        EACH (sum, Epilogue::sums)
            EACH (run, runs) {
                const int own = own_column() + Layout::n(8 * run), left = Epilogue::product_of(sum) * tile_n;
                if constexpr (Epilogue::neighbours_keep_runs) {
                    const int first = left + (Epilogue::column_of(sum, own) & ~7);
                    float values[8];
                    EACH (half, 2) {
                        const float4 four = *reinterpret_cast<const float4 *>(row + place_of(first + 4 * half));
                        memcpy(values + 4 * half, &four, sizeof(four));
                    }
                    EACH (i, 8) to[sum][8 * run + i] = values[Epilogue::column_of(sum, i) & 7];
                } else {
                    EACH (i, 8) to[sum][8 * run + i] = row[place_of(left + Epilogue::column_of(sum, own + i))];
                }
            }
    }

    template <class Part>
    INLINE void store(const Part &part, const Results &results) const {
        using Vector = Packed<Output::element_bytes, at_most(8, 16 / Output::element_bytes)>;
        constexpr int per_vector = sizeof(Vector) / sizeof(Element);
        const Batch &batch = part.coord.batch;
        const int m = part.coord.m + part.first_m, n = part.coord.n + part.first_n;
        if (m >= out.end_m(part.coord)) return;
        Element *first = part.outputs + part.first_m * out.p.matrix.outer_stride;
        EACH (v, Layout::size / per_vector) {
            const int start = v * per_vector, across = Layout::n(start);
            if (Part::is_usual || (out.p.store != Store::by_element && part.inside(start + per_vector - 1))) {
                Vector vector;
                EACH (word, vector.words) vector.word[word] = results.word[v * vector.words + word];
                *reinterpret_cast<Vector *>(Output::is_nested ? out.at(batch, m, n + across) : first + across) = vector;
            } else {
                EACH (i, per_vector)
                    if (part.inside(start + i))
                        *out.near(first, batch, m, n, 0, across + i) = results.template get<Element>(start + i);
            }
        }
    }

    const Output out;
    const Epilogue &epilogue;
    Buffers &buffers;
    const int first_row, barrier;
    const int warps_row = warp_index() % (shape.threads / 32) * (32 / lanes); // Its first, in a round.
    int current = 0;
    RunningMaximum<Epilogue> largest;
};
