// The roles that feed a warp-specialised main loop: one thread issues TMA, and spare warps compute the scales along
// k and the epilogue's terms.
#pragma once
#include "contraction/terms.cuh"
#include "instructions/tma.cuh"

constexpr int stage_scales = Rows::scales + Columns::scales;
constexpr bool has_scales = stage_scales > 0;
constexpr bool has_terms = Algorithm::m_terms + Algorithm::n_terms + Algorithm::planes > 0;
constexpr int scale_warps = 2;

using StageTurn = Turn<Schedule::stages>;

struct Stage {
    u8 rows[Rows::bytes], columns[Columns::bytes];
};

struct alignas(16) StageScales {
    // Columns come first, as they are read in pairs.
    float values[at_least(stage_scales, 1)];

    INLINE float of_row(int row) const { return Rows::scales ? values[Columns::scales + row / span<Rows>] : 1.0f; }
    INLINE float2 of_column_pair(int block_of_8) const {
        if constexpr (Columns::scale_span == 1)
            return *reinterpret_cast<const float2 *>(values + block_of_8 * 8 + lane_index() % 4 * 2);
        const float both = Columns::scales ? values[block_of_8 * 8 / span<Columns>] : 1.0f;
        return {both, both};
    }

    template <class Side>
    static constexpr int span = at_least(Side::scale_span, 1);
};

/// All that the producers and the consumers share, apart from the stages themselves.
struct Handover {
    static constexpr int term_slots = Schedule::persistent ? 2 : 1;
    Terms terms[term_slots];
    StageScales scales[has_scales ? Schedule::stages : 1];
    Ring<Schedule::stages> stage_ring;
    Ring<term_slots> term_ring;

    INLINE void init(int stage_readers, int term_readers) {
        stage_ring.init(has_scales ? 2 : 1, stage_readers);
        term_ring.init(1, term_readers);
        publish_barriers();
    }
};
using TermTurn = Turn<Handover::term_slots>;

/// The rank of the first block of the cluster that shares tiles with this one.
INLINE int first_sharer() {
    return Schedule::persistent ? 0 : blockIdx.z * cluster_blocks;
}

/// Loads this block's share of one operand's tiles.
template <class Side>
class TileLoader {
public:
    INLINE TileLoader(const ContractionParams &p, const Place &place)
        : operand(Side::params(p)), first(Side::first(place)), policy(cache_policy(!Schedule::persistent && operand.read_once)) {
        // A broadcast dimension has one element in the map.
        EACH (d, max_batch_dims) batch.at[d] = operand.view[0].batch_stride[d] ? place.batch.at[d] : 0;
    }

    INLINE void load(u8 *tile, int step, Barrier &done) const {
        for_each_box(step, [&](int offset, int part, Corner corner) {
            if constexpr (Side::sharers == 1) {
                tma_load<rank>(tile + offset, operand.map[part], corner, done, policy);
            } else {
                tma_multicast<rank>(tile + offset, operand.map[part], corner, done, policy, sharer_mask());
            }
        });
    }

    INLINE void prefetch(int step) const {
        for_each_box(step, [&](int, int part, Corner corner) { tma_prefetch<rank>(operand.map[part], corner, policy); });
    }

private:
    static constexpr int rank = 2 + Algorithm::batch_dims;
    static constexpr bool is_b = same<Side, ::Side<true>>;

    static INLINE u16 sharer_mask() {
        u32 mask = 0;
        EACH (i, Side::sharers)
            mask |= 1 << (is_b ? i + rank_along_n() * Schedule::cluster_m : rank_along_m() + i * Schedule::cluster_m);
        return mask << first_sharer();
    }

    template <class Visit>
    INLINE void for_each_box(int step, Visit visit) const {
        const int share = is_b ? rank_along_m() : rank_along_n(), k = step * Schedule::tile_k;
        if (Side::Forms::element_bytes == 2 && operand.form == 1) {
            // Transposed boxes are 64 wide, and the sharers split them along k.
            constexpr int depth = Schedule::tile_k / Side::sharers;
            EACH (box, Side::size / 64) {
                const int row = box * 64;
                visit(row * Side::row_bytes + share * depth * 128, row / Side::part_size,
                      corner(first + row % Side::part_size, k + share * depth));
            }
        } else {
            constexpr int boxes = at_least(Side::parts, Side::sharers), per_sharer = boxes / Side::sharers;
            EACH (i, per_sharer) {
                const int row = (share * per_sharer + i) * (Side::size / boxes);
                visit(row * Side::row_bytes, Side::parts == 1 ? 0 : row / Side::part_size,
                      corner(k, first + row % Side::part_size));
            }
        }
    }

    INLINE Corner corner(int inner, int outer) const { return {{inner, outer, batch.at[0], batch.at[1], batch.at[2]}}; }

    const OperandParams &operand;
    int first;
    Batch batch;
    u64 policy;
};

/// L2 is coherent, so this may run while the previous kernel still writes the operands.
INLINE void prefetch_first_stages(const ContractionParams &p) {
    const Steps steps(p);
    const Place place = place_of(p, first_tile());
    const TileLoader<Rows> rows(p, place);
    const TileLoader<Columns> columns(p, place);
#pragma unroll 1
    for (int step = steps.first; step < steps.first + min(steps.count, Schedule::stages); step++) {
        if (Rows::params(p).read_once || step == steps.first) rows.prefetch(step);
        if (Columns::params(p).read_once || step == steps.first) columns.prefetch(step);
    }
}

/// The whole warp runs the loop, which keeps its values in uniform registers.
INLINE void produce_stages(const ContractionParams &p, Stage *stages, Handover &handover) {
    const Steps steps(p);
    StageTurn turn;
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride()) {
        const Place place = place_of(p, tile);
        const TileLoader<Rows> rows(p, place);
        const TileLoader<Columns> columns(p, place);
        wait_for_previous_kernel();
#pragma unroll 1
        for (int step = steps.first; step < steps.first + steps.count; step++, turn.advance()) {
            Barrier &full = handover.stage_ring.full[turn.slot];
            handover.stage_ring.wait_empty(turn);
            if (is_elected_lane()) {
                full.arrive_expecting(p.stage_bytes);
                rows.load(stages[turn.slot].rows, step, full);
                columns.load(stages[turn.slot].columns, step, full);
            }
        }
    }
}

/// The scale warps take turns, a few steps each, so that several steps' loads are always in flight.
INLINE void produce_scales(const ContractionParams &p, const Arguments &args, Handover &handover, int warp) {
    constexpr int row_loads = divide_up(Rows::scales, 32), column_loads = divide_up(Columns::scales, 32);
    constexpr int group = at_least(at_most(6 / at_least(row_loads + column_loads, 1), Schedule::stages / scale_warps), 1);
    const Steps steps(p);
    const int lane = lane_index();
    StageTurn turn;
    u32 groups_seen = 0;
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride()) {
        const Place place = place_of(p, tile);
#pragma unroll 1
        for (int done = 0; done < steps.count; done += group) {
            const int count = min(group, steps.count - done);
            if (groups_seen++ % scale_warps != warp) {
                turn.advance(count);
                continue;
            }
            float values[group][at_least(row_loads + column_loads, 1)];
            EACH (g, group) {
                const int step = steps.first + done + min(g, count - 1);
                EACH (i, column_loads) {
                    const int index = min(i * 32 + lane, Columns::scales - 1);
                    values[g][i] = Columns::scale(p, args, place, index * Columns::scale_span, step);
                }
                EACH (i, row_loads) {
                    const int index = min(i * 32 + lane, Rows::scales - 1);
                    values[g][column_loads + i] = Rows::scale(p, args, place, index * Rows::scale_span, step);
                }
            }
            EACH (g, group) {
                if (g >= count) break;
                handover.stage_ring.wait_empty(turn);
                float *to = handover.scales[turn.slot].values + lane;
                EACH (i, column_loads)
                    if (i * 32 + lane < Columns::scales) to[i * 32] = values[g][i];
                EACH (i, row_loads)
                    if (i * 32 + lane < Rows::scales) to[Columns::scales + i * 32] = values[g][column_loads + i];
                handover.stage_ring.full[turn.slot].arrive_as_warp();
                turn.advance();
            }
        }
    }
}

INLINE void produce_terms(const ContractionParams &p, const Arguments &args, Handover &handover) {
    TermTurn turn;
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride(), turn.advance()) {
        const Place place = place_of(p, tile);
        handover.term_ring.wait_empty(turn);
        handover.terms[turn.slot].compute<32>(p, args, place, lane_index());
        handover.term_ring.full[turn.slot].arrive_as_warp();
        prefetch_planes(p, args, place);
    }
}

/// Runs the role of `warp`, 0 to 3.
INLINE void produce(const ContractionParams &p, const Arguments &args, Stage *stages, Handover &handover, int warp) {
    if (warp == 0) {
        produce_stages(p, stages, handover);
    } else if (warp == 1) {
        wait_for_previous_kernel();
        if constexpr (has_terms) produce_terms(p, args, handover);
    } else if constexpr (has_scales) {
        wait_for_previous_kernel();
        produce_scales(p, args, handover, warp - 2);
    }
    __syncwarp();
}
