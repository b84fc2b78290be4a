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
            formula.a_scales(part, at, k_block, formula.a_batch(coord), to);
        } else {
            formula.b_scales(part, at, k_block, formula.b_batch(coord), to);
        }
    }
};

/// A lane's share of one operand's scales, for a few steps.
template <class Tile, int group>
struct LaneScales {
    static constexpr int per_step = at_least(divide_up(Tile::scales, 32), 1);
    float values[group * per_step];

    template <class Scales>
    INLINE void load(const Scales &scales, int first_step, int count) {
        int rows[group * per_step], steps[group * per_step];
        EACH (i, group * per_step) {
            rows[i] = min(i % per_step * 32 + lane_index(), Tile::scales - 1) * Tile::scale_span;
            steps[i] = first_step + min(i / per_step, count - 1);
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
        for (int done = 0; done < steps.count; done += group) {
            const int count = min(group, steps.count - done);
            if (groups_seen++ % warps != warp) {
                state.advance(count);
                continue;
            }
            LaneScales<Columns, group> columns;
            LaneScales<Rows, group> rows;
            columns.load(scales, steps.first + done, count);
            rows.load(scales, steps.first + done, count);
            EACH (step, group) {
                if (step >= count) break;
                stages.ring().wait_empty(state);
                columns.store(stages.scales(state).of_columns(), step);
                rows.store(stages.scales(state).of_rows(), step);
                stages.ring().full[state.index].arrive();
                state.advance();
            }
        }
    }

private:
    using Rows = typename Stages::Rows;
    using Columns = typename Stages::Columns;
    static constexpr int loads = divide_up(Rows::scales, 32) + divide_up(Columns::scales, 32);
    static constexpr int group = at_least(at_most(most_loads / at_least(loads, 1), Stages::count / warps), 1);

    const Stages stages;
    const int warp;
    PipelineState state;
    u32 groups_seen = 0;
};
