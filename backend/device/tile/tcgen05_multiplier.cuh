// Blackwell's main loop. Tensor memory holds two accumulators: one warp fills one while four others read the other,
// so it runs from one tile straight into the next. In a pair of blocks, the first one's warp multiplies for both.
#pragma once
#include "abi/descriptors.h"
#include "instructions/tcgen05.cuh"
#include "tile/fragment.cuh"
#include "tile/promotion.cuh"
#include "tile/ring.cuh"

/// In shared memory. `blocks` is 1, or 2 for a pair.
template <int width, int pair_blocks>
struct TensorAccumulators {
    static constexpr int count = 2, columns = width, blocks = pair_blocks, reading_warps = 4;
    Ring<count> ring;
    u32 tensor_memory;

    /// One thread calls this, and one whole warp each of the next two.
    INLINE void init() {
        ring.init_full(1);
        ring.init_empty(reading_warps * blocks);
        publish_barriers();
    }
    INLINE void allocate() { allocate_tensor_memory<blocks>(tensor_memory, allocated_columns); }
    INLINE void free() { free_tensor_memory<blocks>(tensor_memory, allocated_columns); }

    INLINE u32 address(PipelineState state) const { return tensor_memory + state.index * columns; }

private:
    static constexpr int allocated_columns = count * columns;
};

/// An accumulator takes a whole tile, or one step if it `promotes`.
template <class Stages, class Accumulators, bool promotes>
class Tcgen05Multiplier {
public:
    INLINE Tcgen05Multiplier(Stages stages, Accumulators &accumulators)
        : stages(stages), accumulators(accumulators), stage(stages.start()) {}

    template <class RowFormat, class ColumnFormat>
    INLINE void multiply_tile(int steps) {
        using namespace sylvite::abi;
        constexpr u32 descriptor =
            multiply_descriptor(Rows::size * blocks, Columns::size, operand_of<RowFormat>, operand_of<ColumnFormat>);
#pragma unroll 1
        for (int step = 0; step < steps; step++, stage.advance()) {
            const bool keeps = !promotes && step > 0;
            if (!keeps) accumulators.ring.wait_empty(filling);
            stages.ring().wait_full(stage);
            fence_after_waiting();
            const u64 rows = descriptor_of<Rows, RowFormat>(), columns = descriptor_of<Columns, ColumnFormat>();
            EACH (slice, slices)
                tensor_multiply<blocks, Rows::element_bytes == 1>(
                    accumulators.address(filling), rows + slice * slice_step(RowFormat::transposed),
                    columns + slice * slice_step(ColumnFormat::transposed), descriptor, keeps || slice > 0);
            commit_multiplies<blocks>(stages.ring().empty[stage.index]);
            if (promotes || step + 1 == steps) {
                commit_multiplies<blocks>(accumulators.ring.full[filling.index]);
                filling.advance();
            }
        }
    }

    /// The second block of a pair tells the first when its own part of each stage is there.
    INLINE void relay_tile(int steps) {
#pragma unroll 1
        for (int step = 0; step < steps; step++, stage.advance()) {
            stages.ring().wait_full(stage);
            if (lane_index() == 0) stages.ring().full[stage.index].arrive_in(0);
            __syncwarp();
        }
    }

    /// A block must not end while a commit, or its peer's arrival, is on its way to one of its barriers.
    INLINE void drain() {
        stages.ring().drain(stage);
        accumulators.ring.drain(filling);
    }

private:
    using Rows = typename Stages::Rows;
    using Columns = typename Stages::Columns;
    static constexpr int blocks = Accumulators::blocks, slices = 4;

    template <class Format>
    static constexpr sylvite::abi::MultiplyOperand operand_of = {
        same<typename Format::Element, bf16> || same<typename Format::Element, e5m2>, Format::transposed};

    template <class Tile, class Format>
    INLINE u64 descriptor_of() const {
        return sylvite::abi::tcgen05_tile_descriptor(shared_address(stages.template tile<Tile>(stage)),
                                                     Format::transposed);
    }

    const Stages stages;
    Accumulators &accumulators;
    PipelineState stage, filling{Accumulators::count};
};

/// Reads one warp's 32 lanes of the accumulators, as two fragments.
template <class Accumulators>
class AccumulatorReader {
public:
    INLINE AccumulatorReader(Accumulators &accumulators, int warp)
        : accumulators(accumulators), first_lane(warp * 32) {}

    INLINE void wait() {
        accumulators.ring.wait_full(reading);
        fence_after_waiting();
    }

    /// The same columns of each product.
    template <int products, int size>
    INLINE void read(float (&to)[products][size], int block, int column) const {
        const u32 corner = accumulators.address(reading) + (first_lane + block * 16 << 16) + column;
        __syncwarp();
        EACH (product, products)
            EACH (i, size / 8)
                load_tensor_memory(to[product] + i * 8, corner + product * (Accumulators::columns / products) + i * 16);
        wait_for_tensor_loads<products * size>(to[0]);
    }

    INLINE void release() {
        fence_before_arriving();
        __syncwarp();
        Barrier &empty = accumulators.ring.empty[reading.index];
        if (lane_index() == 0) Accumulators::blocks > 1 ? empty.arrive_in(0) : empty.arrive();
        reading.advance();
    }

    /// Adds each step's accumulator, times that stage's scales, to `total`.
    template <class Stages>
    INLINE void promote_steps(Stages stages, PipelineState &stage, int steps,
                              Accumulator<2, Accumulators::columns> &total) {
        constexpr int run = 32;
#pragma unroll 1
        for (int step = 0; step < steps; step++, stage.advance()) {
            FragmentScales<Stages, 2, 16> scales;
            if constexpr (Stages::has_scales) stages.ring().wait_full(stage);
            scales.load(stages.scales(stage), first_lane);
            wait();
            EACH (block, 2)
                EACH (i, Accumulators::columns / run) {
                    float products[1][run / 2];
                    read(products, block, i * run);
                    scales.template promote<run>(stages.scales(stage), block, i * run, products[0], total[block]);
                }
            release();
            if constexpr (Stages::has_scales) stages.ring().empty[stage.index].arrive_as_warp();
        }
    }

private:
    Accumulators &accumulators;
    const int first_lane;
    PipelineState reading{Accumulators::count};
};
