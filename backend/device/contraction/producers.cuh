// The roles that feed a warp-specialised main loop: two warps issue TMA, one for each operand since an issue takes
// some 200 cycles, and two helper warps compute the scales along k and the epilogue's terms.
#pragma once
#include "contraction/tensor_maps.cuh"
#include "contraction/terms.cuh"

constexpr int stage_scales = Schedule::stages_scales ? Rows::scales + Columns::scales : 0;
constexpr bool has_scales = stage_scales > 0;
constexpr bool has_terms = Schedule::persistent || Algorithm::m_terms + Algorithm::n_terms + Algorithm::planes > 0;
constexpr int helper_warps = 2;

/// The ring of operand tiles. Each stage is the rows' tile, and then the columns'.
struct Stages {
    u8 bytes[Schedule::stages * (Rows::bytes + Columns::bytes)];

    static INLINE Turn first_turn(const ContractionParams &p) { return {narrows ? p.stage_count : Schedule::stages}; }

    template <class Side>
    INLINE u8 *tile(const ContractionParams &p, Turn turn) {
        const int pitch = narrows ? p.stage_pitch : Rows::bytes + Columns::bytes;
        return bytes + turn.slot * pitch + (same<Side, Rows> ? 0 : narrows ? p.stage_row_bytes : Rows::bytes);
    }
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
    static constexpr int term_slots = Schedule::term_slots;
    Terms terms[term_slots];
    StageScales scales[has_scales ? Schedule::most_stages : 1];
    alignas(16) Place places[term_slots]; // So that the epilogue need not wait for divisions.
    Ring<Schedule::most_stages> stage_ring;
    Ring<term_slots> term_ring;

    /// Three warps share the work, since the first load waits for it. Each lane that passes scales or terms arrives
    /// for itself, since racecheck does not follow an arrival that stands for a whole warp.
    INLINE void init(int stage_readers, int term_warps, int other_writers = 0) {
        if (threadIdx.x == 32) stage_ring.init_full(2 + (has_scales ? 32 : 0) + other_writers), publish_barriers();
        if (threadIdx.x == 64) stage_ring.init_empty(stage_readers), publish_barriers();
        if (threadIdx.x == 96) term_ring.init_full(helper_warps * 32), term_ring.init_empty(term_warps * 32);
    }
};

/// The rank of the first block of the cluster that shares tiles with this one.
INLINE int first_sharer() {
    return Schedule::max_splits == 1 ? 0 : blockIdx.z * cluster_blocks;
}

/// Loads this block's share of one operand's tiles.
template <class Side>
class TileLoader {
public:
    INLINE TileLoader(const ContractionParams &p, const MapSource &maps, const Place &place)
        : p(p), maps(maps), operand(Side::params(p)), first(Side::first_in_view(p, place)), used(Side::used(p)),
          batch(Side::batch_in_view(p, place)) {
        // A broadcast dimension has one element in the map.
        EACH (d, max_batch_dims) batch.at[d] = operand.view[0].batch_stride[d] ? batch.at[d] : 0;
    }

    INLINE void load(u8 *tile, int step, Barrier &done) const {
        for_each_box(step, [&](int offset, int part, Corner corner) {
            if constexpr (Side::sharers == 1 || Side::is_halved) {
                tma_load<rank>(tile + (Side::is_halved ? offset % Side::bytes : offset), maps.of<Side>(p, part), corner,
                               done, u64(operand.policy));
            } else {
                tma_multicast<rank>(tile + offset, maps.of<Side>(p, part), corner, done, u64(operand.policy),
                                    sharer_mask());
            }
        });
    }

    INLINE void prefetch(int step) const {
        for_each_box(step, [&](int, int part, Corner corner) {
            tma_prefetch<rank>(maps.of<Side>(p, part), corner, u64(operand.policy));
        });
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
            // Transposed boxes are 64 wide, and the sharers split them along k, unless each has its own half.
            constexpr int boxes = Side::bytes / Side::row_bytes / 64;
            const int depth = Side::is_halved ? 0 : share * (Schedule::tile_k / Side::sharers);
            EACH (box, boxes) {
                const int row = (Side::is_halved ? share * boxes + box : box) * 64;
                visit(row * Side::row_bytes + depth * 128, row / Side::part_size,
                      corner(first + row % Side::part_size, k + depth));
            }
        } else {
            constexpr int boxes = at_least(Side::parts, Side::sharers), per_sharer = boxes / Side::sharers;
            EACH (i, per_sharer) {
                // Boxes are whole groups of 8 rows, so the last may overlap the one before it.
                const int height = divide_up(used, 8 * boxes) * 8,
                          row = min((share * per_sharer + i) * height, used - height);
                visit(row * Side::row_bytes, Side::parts == 1 ? 0 : row / Side::part_size,
                      corner(k, first + (Side::parts == 1 ? row : row % Side::part_size)));
            }
        }
    }

    INLINE Corner corner(int inner, int outer) const { return {{inner, outer, batch.at[0], batch.at[1], batch.at[2]}}; }

    const ContractionParams &p;
    const MapSource &maps;
    const OperandParams &operand;
    int first, used;
    Batch batch;
};

/// L2 is coherent, so this may run while the previous kernel still writes the operand.
template <class Side>
INLINE void prefetch_first_steps(const ContractionParams &p) {
    if constexpr (Schedule::device_maps) return;
    const Steps steps(p);
    const MapSource maps;
    const TileLoader<Side> loader(p, maps, place_of(p, first_tile()));
#pragma unroll 1
    for (int step = 0; step < min(steps.count, Side::params(p).prefetch_steps); step++)
        if (is_elected_lane()) loader.prefetch(steps.first + step);
}

/// The whole warp runs the loop, which keeps its values in uniform registers.
template <class Side>
INLINE void produce_stages(const ContractionParams &p, Stages &stages, Handover &handover) {
    const Steps steps(p);
    Turn turn = Stages::first_turn(p);
    MapSource maps;
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride()) {
        const Place place = place_of(p, tile);
        const TileLoader<Side> loader(p, maps, place);
        wait_for_previous_kernel();
        maps.acquire<Side>(p, place.batch);
#pragma unroll 1
        for (int step = steps.first; step < steps.first + steps.count; step++, turn.advance()) {
            Barrier &full = handover.stage_ring.full[turn.slot];
            handover.stage_ring.wait_empty(turn);
            if (is_elected_lane()) {
                full.arrive_expecting(Side::params(p).stage_bytes);
                loader.load(stages.tile<Side>(p, turn), step, full);
            }
        }
    }
}

/// A lane's share of one operand's scales, for a few steps.
template <class Side, int group>
struct LaneScales {
    static constexpr int per_step = at_least(divide_up(Side::scales, 32), 1);
    float values[group * per_step];

    INLINE void load(const ContractionParams &p, const Arguments &args, const Place &place, int first_step, int count) {
        int rows[group * per_step], steps[group * per_step];
        EACH (i, group * per_step) {
            rows[i] = min(i % per_step * 32 + lane_index(), Side::scales - 1) * Side::scale_span;
            steps[i] = first_step + min(i / per_step, count - 1);
        }
        Side::load_scales(p, args, place, rows, steps, values);
    }
    INLINE void store(float *to, int step) const {
        EACH (i, per_step)
            if (i * 32 + lane_index() < Side::scales) to[i * 32 + lane_index()] = values[step * per_step + i];
    }
};

/// The helper warps take turns, a few steps each, so that several steps' loads are always in flight.
class ScaleProducer {
public:
    INLINE explicit ScaleProducer(const ContractionParams &p) : turn(Stages::first_turn(p)) {}

    INLINE void produce_tile(const ContractionParams &p, const Arguments &args, const Place &place, Handover &handover,
                             int helper) {
        const Steps steps(p);
#pragma unroll 1
        for (int done = 0; done < steps.count; done += group) {
            const int count = min(group, steps.count - done);
            if (groups_seen++ % helper_warps != helper) {
                turn.advance(count);
                continue;
            }
            LaneScales<Columns, group> columns;
            LaneScales<Rows, group> rows;
            columns.load(p, args, place, steps.first + done, count);
            rows.load(p, args, place, steps.first + done, count);
            EACH (step, group) {
                if (step >= count) break;
                handover.stage_ring.wait_empty(turn);
                columns.store(handover.scales[turn.slot].values, step);
                rows.store(handover.scales[turn.slot].values + Columns::scales, step);
                handover.stage_ring.full[turn.slot].arrive();
                turn.advance();
            }
        }
    }

private:
    static constexpr int loads = divide_up(Rows::scales, 32) + divide_up(Columns::scales, 32);
    static constexpr int group =
        at_least(at_most((Schedule::persistent ? 10 : 16) / at_least(loads, 1), Schedule::stages / helper_warps), 1);

    Turn turn;
    u32 groups_seen = 0;
};

INLINE void help(const ContractionParams &p, const Arguments &args, Handover &handover, int helper) {
    ScaleProducer scales(p);
    Turn turn{Handover::term_slots};
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride(), turn.advance()) {
        const Place place = place_of(p, tile);
        wait_for_previous_kernel();
        // These end a ring of stages ahead of the consumers, which leaves time for the terms.
        if constexpr (has_scales) scales.produce_tile(p, args, place, handover, helper);
        if constexpr (has_terms) {
            const int thread = helper * 32 + lane_index();
            handover.term_ring.wait_empty(turn);
            handover.terms[turn.slot].compute<helper_warps * 32>(p, args, place, thread);
            if (thread == 0) handover.places[turn.slot] = place;
            handover.term_ring.full[turn.slot].arrive();
            prefetch_planes<helper_warps * 32>(p, args, place, thread);
        }
    }
}

/// Runs the role of `warp`, 0 to 3.
INLINE void produce(const ContractionParams &p, const Arguments &args, Stages &stages, Handover &handover, int warp) {
    if (warp == 0) {
        produce_stages<Rows>(p, stages, handover);
    } else if (warp == 1) {
        produce_stages<Columns>(p, stages, handover);
    } else if constexpr (has_scales || has_terms) {
        help(p, args, handover, warp - 2);
    }
    __syncwarp();
}
