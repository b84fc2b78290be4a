// A warpgroup's main loop on Hopper: it multiplies the stages that the producers fill, and hands them back.
#pragma once
#include "instructions/grid.cuh"
#include "instructions/tma.cuh"
#include "instructions/wgmma.cuh"
#include "tile/fragment.cuh"
#include "tile/operand_tile.cuh"
#include "tile/promotion.cuh"
#include "tile/ring.cuh"
#include "tile/trim.cuh"

struct WgmmaShape {
    int blocks;                 // The warpgroup's runs of 64 rows.
    bool promotes = false;      // Each step's products are added to the accumulator in FP32.
    bool hides_clearing = true; // Something else runs while the accumulator is cleared.
    int column_runs = 1;        // A tile that is promoted this many columns at a time has room for more of them.
    bool pauses = false;        // See `accumulate`.
    int trimming_threads = 0;   // Where k is bounded: those that share a tile.
    int trim_barrier = 0;       // Theirs, or the first warpgroup's.
};

/// What one main loop is compiled for.
template <class RowFormat, class ColumnFormat, int columns>
struct LoopFormat {
    using Row = RowFormat;
    using Column = ColumnFormat;
    static constexpr int width = columns;
};

template <class Stages, class Cluster, WgmmaShape shape>
class WgmmaMultiplier {
public:
    using Rows = typename Stages::Rows;
    using Columns = typename Stages::Columns;
    using Accumulator = ::Accumulator<shape.blocks, Columns::size>;

    /// The warpgroup's rows start at `first_block`. `warp` is this one's place in it, and `width` the columns in use.
    INLINE WgmmaMultiplier(Stages stages, Cluster cluster, FormatChoice formats, int width, int first_block, int warp)
        : first_row(first_block * 64 + warp * 16), stages(stages), releaser(stages, cluster), formats(formats),
          width(width), first_block(first_block), state(stages.start()) {}

    /// Sums one tile, calling `on_last_issue` once the tensor cores have been given all of it. One that pauses calls
    /// `in_pause` after `steps_to_pause`, while another warpgroup keeps the tensor cores busy.
    template <class OnLastIssue, class InPause>
    INLINE void accumulate(Accumulator &accumulator, const StepRange &range, int steps_to_pause,
                           OnLastIssue on_last_issue, InPause in_pause) {
        if constexpr (is_integer<typename Rows::Formats::Usual::Element>) {
            i32 sums[shape.blocks][block_size];
            sum_tile(sums, range, steps_to_pause, on_last_issue, in_pause);
            EACH (block, shape.blocks)
                EACH (i, block_size) accumulator[block][i] = __int_as_float(sums[block][i]);
        } else {
            sum_tile(accumulator, range, steps_to_pause, on_last_issue, in_pause);
        }
    }

    /// For a tile that has fewer columns than the launch allows.
    INLINE void narrow_to(int columns) { width = columns; }

    /// Passes over stages that another warpgroup reads.
    INLINE void skip(int steps) { state.advance(steps); }

    const int first_row; // This warp's.

private:
    using Scales = FragmentScales<Stages, shape.blocks, 64>;
    static constexpr int block_size = Columns::size / 2, run_size = block_size / shape.column_runs, slices = 4;
    static constexpr bool widens_rows = Rows::element_bytes < Columns::element_bytes;

    template <class Sums, class OnLastIssue, class InPause>
    INLINE void sum_tile(Sums &accumulator, const StepRange &range, int steps_to_pause, OnLastIssue on_last_issue,
                         InPause in_pause) {
        const int steps = range.count;
        constexpr bool in_flight = !shape.promotes && !widens_rows;
        // The first instruction overwrites the accumulator, so clearing it is left out where nothing would hide that.
        if (!in_flight || shape.hides_clearing || steps <= 0) {
            EACH (block, shape.blocks) {
                EACH (i, block_size) accumulator[block][i] = 0;
                pin<block_size>(accumulator[block]);
            }
        }
        if (steps <= 0) {
            in_pause();
            return on_last_issue();
        }
        float partial[run_size]; // One set for all the loops, or the assembler runs out of registers.
        int done = 0, leg = shape.pauses ? min(steps_to_pause, steps) : steps;
#pragma unroll 1
        do {
            with_loop_format([&]<class Loop>(Loop) INLINE_LAMBDA {
                const auto wait_for = [&](PipelineState stage, int step) INLINE_LAMBDA {
                    stages.ring().wait_full(stage);
                    if constexpr (shape.trimming_threads > 0) trim<Loop>(stage, range.summed_in(done + step, Rows::k));
                };
                if constexpr (in_flight) {
                    accumulate_in_flight<Loop>(accumulator, leg, done > 0, wait_for, on_last_issue);
                } else {
                    accumulate_by_blocks<Loop>(accumulator, partial, leg, wait_for);
                    on_last_issue();
                }
            });
            in_pause();
            done += leg;
            leg = steps - done;
        } while (shape.pauses && leg > 0);
    }

    template <class Loop>
    INLINE void trim(PipelineState stage, KSpan summed) const {
        constexpr int threads = shape.trimming_threads;
        if (summed.end - summed.begin == Rows::k) return;
        trim_tile<Rows, typename Loop::Row, 128, threads>(stages.template tile<Rows>(stage),
                                                          stages.template bytes_of<Rows>(), summed);
        trim_tile<Columns, typename Loop::Column, 128, threads>(stages.template tile<Columns>(stage),
                                                                stages.template bytes_of<Columns>(), summed);
        fence_before_tma();
        sync_threads(shape.trim_barrier + (threads == 128 ? threadIdx.x / 128 - 1 : 0), threads);
    }

    /// A transposed tile narrows by whole boxes, and unusual FP8 formats don't narrow at all.
    template <class Body>
    INLINE void with_loop_format(Body body) const {
        with_formats<Rows, Columns>(formats, [&]<class Row, class Column>(Row, Column) INLINE_LAMBDA {
            constexpr bool narrows = is_usual<Row, Rows> && is_usual<Column, Columns>;
            constexpr int step = Column::transposed ? 64 : Columns::Side::step;
            constexpr int least =
                narrows ? at_most(divide_up(Columns::Side::narrowest, step) * step, Columns::size) : Columns::size;
            with_width<Row, Column, least, Columns::size, step>(body);
        });
    }
    template <class Format, class Tile>
    static constexpr bool is_usual = same<typename Format::Element, typename Tile::Formats::Usual::Element>;

    /// A search by halves, since each test may miss the instruction cache.
    template <class Row, class Column, int least, int most, int step, class Body>
    INLINE void with_width(Body body) const {
        constexpr int middle = least + (most - least) / step / 2 * step;
        if constexpr (least == most) {
            body(LoopFormat<Row, Column, most>{});
        } else if (width > middle) {
            with_width<Row, Column, middle + step, most, step>(body);
        } else {
            with_width<Row, Column, least, middle, step>(body);
        }
    }

    /// The descriptors of every stage. Working one out anew would delay each step's issue.
    template <class Loop>
    struct Descriptors {
        WgmmaTile<Loop::Row::transposed> first_rows;
        WgmmaTile<Loop::Column::transposed> first_columns;
        u32 pitch;

        INLINE Descriptors(const Stages &stages, int first_block)
            : first_rows(stages.template tile<Rows>({}) + first_block * 8192),
              first_columns(stages.template tile<Columns>({})), pitch(u32(stages.pitch()) / 16) {}
        INLINE u64 rows(PipelineState at, int block) const { return first_rows.after(at.index * pitch).at(block, 0); }
        INLINE u64 columns(PipelineState at, int slice = 0, int first = 0) const {
            return first_columns.after(at.index * pitch).at(first / 64, slice);
        }
    };

    /// One step's instructions are always running while the next step's are issued.
    template <class Loop, class Sums, class Wait, class Callback>
    INLINE void accumulate_in_flight(Sums &accumulator, int count, bool keep, Wait wait_for, Callback on_last_issue) {
        const Descriptors<Loop> descriptors(stages, first_block);
        int previous = 0, step = 0;
#pragma unroll 1
        do { // A path round the loop would make the assembler serialise the instructions.
            wait_for(state, step);
            wgmma_begin();
            EACH (block, shape.blocks)
                Wgmma<Loop::width>::template from_shared<typename Loop::Row, typename Loop::Column>(
                    accumulator[block], descriptors.rows(state, block), descriptors.columns(state), keep || step > 0);
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0) release(previous);
            previous = state.index;
            state.advance();
        } while (++step < count);
        on_last_issue();
        wgmma_wait<0>();
        EACH (block, shape.blocks) pin<Loop::width / 2>(accumulator[block]);
        release(previous);
    }

    /// Each block of rows is waited for, while the other warpgroup keeps the tensor cores busy.
    template <class Loop, class Wait>
    INLINE void accumulate_by_blocks(Accumulator &accumulator, float (&partial)[run_size], int count, Wait wait_for) {
        // What limits this loop is the time from one block's end to the next one's issue, so each step's wait and
        // scales are dealt with while the step before it runs.
        const Descriptors<Loop> descriptors(stages, first_block);
        Scales next_scales;
        const auto prepare = [&](PipelineState stage, int step) {
            wait_for(stage, step);
            next_scales.load(stages.scales(stage), first_row);
        };
        prepare(state, 0);
        WidenedRows next_rows = widen<Loop>(state, 0);
        int left = count - 1;
#pragma unroll 1
        do {
            const Scales scales = next_scales;
            PipelineState next = state;
            next.advance();
            EACH (turn, shape.blocks * shape.column_runs) {
                constexpr int width = Loop::width / shape.column_runs;
                const int block = turn / shape.column_runs, run = turn % shape.column_runs;
                const bool is_last = turn == shape.blocks * shape.column_runs - 1;
                float *sums = accumulator[block] + run * run_size, *target = shape.promotes ? partial : sums;
                WidenedRows rows = next_rows;
                // The assembler would give a plain copy the same registers, and then wait for each instruction.
                if constexpr (widens_rows && shape.blocks * shape.column_runs == 1)
                    EACH (i, 4 * slices) rows.fragments[i / 4][i % 4] ^= u32(stages.p.count) >> 31;
                issue_block<width>(target, descriptors, rows, block, run * width, !shape.promotes);
                if (is_last && left > 0) prepare(next, count - left);
                // After the last step, the values go unused.
                next_rows =
                    widen<Loop>(is_last && left > 0 ? next : state, is_last ? 0 : (turn + 1) / shape.column_runs);
                wgmma_wait<0>();
                pin<width / 2>(target);
                if (is_last && !Scales::per_column) release(state.index);
                if constexpr (shape.promotes) {
                    scales.template promote<width>(stages.scales(state), block, run * width, partial,
                                                   accumulator[block]);
                    pin<width / 2>(sums);
                }
                if (is_last && Scales::per_column) release(state.index);
            }
            state = next;
        } while (--left >= 0);
    }

    struct WidenedRows {
        u32 fragments[slices][4];
    };

    template <class Loop>
    INLINE WidenedRows widen(PipelineState stage, int block) const {
        WidenedRows rows = {};
        if constexpr (widens_rows) {
            EACH (slice, slices)
                load_widened<typename Loop::Column::Element, typename Loop::Row::Element, Rows::row_bytes>(
                    rows.fragments[slice], stages.template tile<Rows>(stage), first_row + block * 64, slice * 16);
            pin<4 * slices>(reinterpret_cast<i32 *>(rows.fragments));
        }
        return rows;
    }

    template <int width, class Loop>
    INLINE void issue_block(float *target, const Descriptors<Loop> &descriptors, WidenedRows &rows, int block,
                            int first_column, bool keep) {
        using Row = typename Loop::Row;
        using Column = typename Loop::Column;
        if constexpr (widens_rows) {
            pin<4 * slices>(reinterpret_cast<i32 *>(rows.fragments));
            wgmma_begin();
            EACH (slice, slices)
                Wgmma<width>::template from_registers<Column>(
                    target, rows.fragments[slice], descriptors.columns(state, slice, first_column), keep || slice > 0);
        } else {
            wgmma_begin();
            Wgmma<width>::template from_shared<Row, Column>(target, descriptors.rows(state, block),
                                                            descriptors.columns(state, 0, first_column), keep);
        }
        wgmma_commit();
    }

    INLINE void release(int index) {
        // Rows that are widened need no fence: a wgmma that used their values has ended.
        if (Stages::has_scales || widens_rows) __syncwarp();
        releaser.release(index);
    }

    const Stages stages;
    const typename Stages::template Releaser<Cluster> releaser;
    const FormatChoice formats;
    int width;
    const int first_block;
    PipelineState state;
};
