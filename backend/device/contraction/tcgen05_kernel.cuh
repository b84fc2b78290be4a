// The contraction for sm_100: four warps of producers, four that finish tiles, and one that multiplies.
//
// Tensor memory holds two accumulators. The multiplying warp fills one while the other is read, so it runs from one
// tile straight into the next. In a pair, the first block's warp multiplies for both.
#pragma once
#include "abi/descriptors.h"
#include "contraction/fragment_epilogue.cuh"
#include "contraction/promotion.cuh"
#include "instructions/tcgen05.cuh"

constexpr int finishing_warps = 4, multiplying_warp = 8, accumulators = 2, slices = 4;
constexpr int tensor_columns = accumulators * Schedule::tile_n;
using Sender = ChunkSender<2, 16>;

struct Shared {
    Stages stages;
    Chunk chunks[finishing_warps][Schedule::chunks_per_warp];
    Handover handover;
    Ring<accumulators> sum_ring;
    u32 tensor_memory;
};
static_assert(sizeof(Shared) <= Schedule::shared_bytes);

INLINE bool leads_pair() {
    return rank_along_m() == 0;
}

/// How many steps this block's tiles take in all.
INLINE i64 total_steps(const ContractionParams &p) {
    return i64(divide_up(p.cluster_tiles - first_tile(), tile_stride())) * p.steps_per_split;
}

template <class Form>
constexpr sylvite::abi::MultiplyOperand operand_of = {
    same<typename Form::Element, bf16> || same<typename Form::Element, e5m2>, Form::transposed};

/// An accumulator takes a whole tile, or one step if the sums are promoted.
template <class RowForm, class ColumnForm>
INLINE void multiply_steps(const ContractionParams &p, Shared &shared) {
    using namespace sylvite::abi;
    constexpr u32 descriptor = multiply_descriptor(Schedule::tile_m * cluster_blocks, Schedule::tile_n,
                                                   operand_of<RowForm>, operand_of<ColumnForm>);
    const int steps_per_sum = Schedule::promotes ? 1 : p.steps_per_split;
    Turn stage = Stages::first_turn(p), sum{accumulators};
    int step = 0;
#pragma unroll 1
    for (i64 left = total_steps(p); left > 0; left--, stage.advance()) {
        if (step == 0) shared.sum_ring.wait_empty(sum);
        shared.handover.stage_ring.wait_full(stage);
        fence_after_waiting();
        const u64 rows =
            tcgen05_tile_descriptor(shared_address(shared.stages.tile<Rows>(p, stage)), RowForm::transposed);
        const u64 columns =
            tcgen05_tile_descriptor(shared_address(shared.stages.tile<Columns>(p, stage)), ColumnForm::transposed);
        EACH (slice, slices)
            tensor_multiply<cluster_blocks, Rows::Forms::element_bytes == 1>(
                shared.tensor_memory + sum.slot * Schedule::tile_n, rows + slice * slice_step(RowForm::transposed),
                columns + slice * slice_step(ColumnForm::transposed), descriptor, step > 0 || slice > 0);
        commit_multiplies<cluster_blocks>(shared.handover.stage_ring.empty[stage.slot]);
        if (++step == steps_per_sum) {
            commit_multiplies<cluster_blocks>(shared.sum_ring.full[sum.slot]);
            step = 0, sum.advance();
        }
    }
    // A block must not end while a commit, or its peer's arrival, is on its way to one of its barriers.
    shared.handover.stage_ring.drain(stage);
    shared.sum_ring.drain(sum);
}

/// The second block of a pair tells the first when its own part of each stage is there.
INLINE void relay_stages(const ContractionParams &p, Shared &shared) {
    Turn stage = Stages::first_turn(p);
#pragma unroll 1
    for (i64 left = total_steps(p); left > 0; left--, stage.advance()) {
        shared.handover.stage_ring.wait_full(stage);
        if (lane_index() == 0) shared.handover.stage_ring.full[stage.slot].arrive_in(0);
        __syncwarp();
    }
    shared.handover.stage_ring.drain(stage);
}

/// Reads one warp's 32 lanes of the accumulators, as two runs of 16 rows.
class SumReader {
public:
    INLINE SumReader(Shared &shared, int warp) : shared(shared), first_lane(warp * 32) {}

    INLINE void wait() {
        shared.sum_ring.wait_full(turn);
        fence_after_waiting();
    }

    /// The same columns of each sum.
    template <int sums, int size>
    INLINE void read(float (&to)[sums][size], int block, int column) const {
        const u32 corner =
            shared.tensor_memory + (first_lane + block * 16 << 16) + turn.slot * Schedule::tile_n + column;
        __syncwarp();
        EACH (sum, sums)
            EACH (i, size / 8) load_tensor_memory(to[sum] + i * 8, corner + sum * out_tile_n + i * 16);
        wait_for_tensor_loads<sums * size>(to[0]);
    }

    INLINE void release() {
        fence_before_arriving();
        __syncwarp();
        if (lane_index() == 0)
            Schedule::pairs ? shared.sum_ring.empty[turn.slot].arrive_in(0) : shared.sum_ring.empty[turn.slot].arrive();
        turn.advance();
    }

private:
    Shared &shared;
    const int first_lane;
    Turn turn{accumulators};
};

template <class Sums>
INLINE void promote_steps(const ContractionParams &p, Shared &shared, SumReader &reader, Turn &stage, int warp,
                          Sums &sums) {
    constexpr int run = 32;
#pragma unroll 1
    for (int step = 0; step < p.steps_per_split; step++, stage.advance()) {
        const StageScales &of_stage = shared.handover.scales[has_scales ? stage.slot : 0];
        FragmentScales<2, 16> scales;
        if constexpr (has_scales) shared.handover.stage_ring.wait_full(stage);
        scales.load(of_stage, warp * 32);
        reader.wait();
        EACH (block, 2)
            EACH (i, Schedule::tile_n / run) {
                float products[1][run / 2];
                reader.read(products, block, i * run);
                scales.promote<run>(of_stage, block, i * run, products[0], sums[block]);
            }
        reader.release();
        if constexpr (has_scales) shared.handover.stage_ring.empty[stage.slot].arrive_as_warp();
    }
}

INLINE void finish_tiles(const ContractionParams &p, const Arguments &args, Shared &shared, int warp) {
    Handover &handover = shared.handover;
    SumReader reader(shared, warp);
    Sender sender(p, shared.chunks[warp], warp * 32);
    RunningMaximum largest;
    Turn stage = Stages::first_turn(p), term_turn{Handover::term_slots};
    for (int tile = first_tile(); tile < p.cluster_tiles; tile += tile_stride(), term_turn.advance()) {
        const auto finish = [&](auto fill) {
            handover.term_ring.wait_full(term_turn);
            const Place place = handover.places[term_turn.slot];
            finish_fragments(p, args, handover.terms[term_turn.slot], place, sender, largest, fill);
            handover.term_ring.empty[term_turn.slot].arrive();
        };
        if constexpr (Schedule::promotes) {
            float sums[2][Schedule::tile_n / 2] = {};
            promote_steps(p, shared, reader, stage, warp, sums);
            finish([&](auto &to, int patch, bool is_constant) {
                pick_patch<0, Sender::patches>(to, sums, patch, is_constant);
            });
        } else {
            const bool has_steps = p.steps_per_split > 0;
            if (has_steps) reader.wait();
            finish([&](auto &to, int patch, bool) {
                EACH (sum, Algorithm::sums)
                    EACH (i, FragmentLayout::size) to[sum][i] = 0;
                if (has_steps) reader.read(to, patch / Sender::patches_per_block, Sender::column_of(patch));
            });
            if (has_steps) reader.release();
        }
    }
    sender.close();
    largest.publish(p);
}

/// Orders tensor memory's instructions too.
INLINE void meet_everyone() {
    fence_before_arriving();
    __syncthreads();
    if (Schedule::pairs) meet_cluster();
    fence_after_waiting();
}

INLINE void run_contraction(const ContractionParams &p, const Arguments &args) {
    Shared &shared = shared_memory_as<Shared>();
    const int warp = warp_index();
    prefetch_maps(p);
    if (Schedule::pairs) meet_cluster(); // Both blocks must have started before they allocate.
    shared.handover.init(1 + (has_scales ? finishing_warps : 0), finishing_warps, Schedule::pairs && leads_pair());
    if (threadIdx.x == 128) {
        shared.sum_ring.init_full(1), shared.sum_ring.init_empty(finishing_warps * cluster_blocks);
        publish_barriers();
    }
    if (warp == multiplying_warp) allocate_tensor_memory<cluster_blocks>(shared.tensor_memory, tensor_columns);
    meet_everyone();
    let_next_kernel_start();

    if (warp < 4) {
        give_up_registers<Schedule::producer_registers>();
        produce(p, args, shared.stages, shared.handover, warp);
    } else if (warp < multiplying_warp) {
        take_registers<Schedule::consumer_registers>();
        if (warp == 4) prefetch_first_steps<Rows>(p);
        if (warp == 5) prefetch_first_steps<Columns>(p);
        wait_for_previous_kernel();
        finish_tiles(p, args, shared, warp - 4);
    } else {
        give_up_registers<Schedule::producer_registers>();
        if (warp == multiplying_warp && leads_pair()) {
            with_forms(p, [&]<class RowForm, class ColumnForm>(RowForm, ColumnForm) {
                multiply_steps<RowForm, ColumnForm>(p, shared);
            });
        } else if (warp == multiplying_warp) {
            relay_stages(p, shared);
        }
    }
    __syncwarp();
    meet_everyone();
    if (warp == multiplying_warp) free_tensor_memory<cluster_blocks>(shared.tensor_memory, tensor_columns);
}
