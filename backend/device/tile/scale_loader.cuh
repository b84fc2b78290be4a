// Computes the scales that vary along k, and puts them in the stages.
#pragma once
#include "tile/coordinates.cuh"
#include "tile/ring.cuh"

/// Scales along k may change this often.
constexpr int scale_block_k = 128;

/// The scales of one tile of an `m` by `n` output. `Formula` has `a_scales` and `b_scales`.
template <class Formula>
struct TileScales {
    const Formula &formula;
    const int m, n;
    const TileCoord &coord;
    const Batch a_batch = formula.a_batch(coord), b_batch = formula.b_batch(coord);

    /// Those of some rows of an operand's tile, each at its own step, or its own block if a step has several. Rows past
    /// the edge repeat the last one.
    template <class Tile, int count>
    INLINE void load(const int (&rows)[count], const int (&steps)[count], float (&to)[count]) const {
        int part[count], at[count], k_block[count];
        EACH (i, count) {
            part[i] = Tile::parts == 1 ? 0 : rows[i] / Tile::part_size;
            at[i] =
                min(coord.along(Tile::axis) + rows[i] - part[i] * Tile::part_size, (Tile::axis == Axis::m ? m : n) - 1);
            k_block[i] = u32(steps[i]) / at_least(scale_block_k / Tile::k, 1);
        }
        if constexpr (Tile::axis == Axis::m) {
            formula.a_scales(part, at, k_block, a_batch, to);
        } else {
            formula.b_scales(part, at, k_block, b_batch, to);
        }
    }
};

/// A lane's share of one operand's scales, for a few steps that lie `pitch` apart.
template <class Tile, int group, int pitch>
struct LaneScales {
    static constexpr int per_step = at_least(divide_up(Tile::scales, 32), 1);
    float values[group * per_step];

    template <class Scales>
    INLINE void load(const Scales &scales, int first_step, int count) {
        int rows[group * per_step], steps[group * per_step];
        EACH (i, group * per_step) {
            rows[i] = min(i % per_step * 32 + lane_index(), Tile::scales - 1) * Tile::scale_span;
            steps[i] = first_step + min(i / per_step * pitch, count - 1);
        }
        scales.template load<Tile>(rows, steps, values);
    }
    INLINE void store(float *to, int step) const {
        EACH (i, per_step)
            if (i * 32 + lane_index() < Tile::scales) to[i * 32 + lane_index()] = values[step * per_step + i];
    }
};

/// `warps` take turns, a few steps each, so that several steps' loads are always in flight. A lane has up to
/// `most_loads` at once.
template <class Stages, int warps, int most_loads>
class ScaleLoader {
public:
    INLINE ScaleLoader(Stages stages, int warp) : stages(stages), warp(warp), state(stages.start()) {}

    template <class Scales>
    INLINE void load_tile(const Scales &scales, StepRange steps) {
#pragma unroll 1
        for (int done = 0, count; done < steps.count; done += count) {
            const int skipped = u32(steps.first + done) % sharers;
            count = min(group * sharers - skipped, steps.count - done);
            if (groups_seen++ % warps != warp) {
                state.advance(count);
                continue;
            }
            LaneScales<Columns, group, sharers> columns;
            LaneScales<Rows, group, sharers> rows;
            columns.load(scales, steps.first + done, count);
            rows.load(scales, steps.first + done, count);
            EACH (step, group * sharers) {
                if (step < skipped) continue;
                if (step >= skipped + count) break;
                stages.ring().wait_empty(state);
                columns.store(stages.scales(state).of_columns(), step / sharers);
                rows.store(stages.scales(state).of_rows(), step / sharers);
                stages.ring().full[state.index].arrive();
                state.advance();
            }
        }
    }

private:
    using Rows = typename Stages::Rows;
    using Columns = typename Stages::Columns;
    static constexpr int loads = divide_up(Rows::scales, 32) + divide_up(Columns::scales, 32);
    /// Neighbouring steps that have the same scales.
    static constexpr int sharers = Stages::count / warps >= 2 && Rows::k < scale_block_k ? 2 : 1;
    static constexpr int group = at_least(at_most(most_loads / at_least(loads, 1), Stages::count / warps / sharers), 1);

    const Stages stages;
    const int warp;
    PipelineState state;
    u32 groups_seen = 0;
};
