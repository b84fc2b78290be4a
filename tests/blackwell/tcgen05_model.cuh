// A functional model of instructions/tcgen05.cuh, for Hopper. Tensor memory lies in global memory.
//
// It decodes the descriptors itself, by the PTX manual's layouts, and shares no layout code with the kernels. A
// multiply reads its operands only when it is committed, and a load gives NaN until it is waited for.
#pragma once
#include "instructions/tma.cuh"

namespace model {

constexpr int lanes = 128, columns = 512, most_multiprocessors = 144, most_queued = 16;

enum Column : int { unallocated, unwritten, being_written, written };

struct Multiply {
    u64 rows, columns;
    u32 sums, descriptor;
    bool is_fp8, keep;
};

struct Multiprocessor {
    float cells[columns][lanes];
    Column state[columns];
    int allocated, blocks, allocating_warp, queued;
    Multiply queue[most_queued];
};

__device__ Multiprocessor multiprocessors[most_multiprocessors];
__device__ u32 placements[8][most_multiprocessors]; // Of each block, by launch.

#define SPECIAL_REGISTER(type, letter, name)                                                                           \
    [] {                                                                                                               \
        type value;                                                                                                    \
        asm volatile("mov." #type " %0, %%" name ";" : "=" letter(value));                                             \
        return value;                                                                                                  \
    }()

INLINE u32 own_rank() {
    return SPECIAL_REGISTER(u32, "r", "cluster_ctarank");
}

INLINE volatile u32 &placement_of(int rank) {
    const u64 launch = SPECIAL_REGISTER(u64, "l", "gridid");
    return placements[launch % 8][blockIdx.x - own_rank() + rank];
}

INLINE volatile Multiprocessor &multiprocessor_of(int rank) {
    return multiprocessors[placement_of(rank)];
}

INLINE u32 field(u64 bits, int first, int count) {
    return bits >> first & (1u << count) - 1;
}

INLINE void meet_warp() {
    __syncwarp();
    __threadfence();
}

INLINE u32 load_shared(u32 address, int bytes, int rank) {
    u32 word;
    asm volatile("{.reg .b32 at; mapa.shared::cluster.u32 at, %1, %2; ld.shared::cluster.u32 %0, [at];}"
                 : "=r"(word)
                 : "r"(address & ~3u), "r"(rank)
                 : "memory");
    return field(word, address % 4 * 8, bytes * 8);
}

/// One operand of a multiply, as its two descriptors describe it.
struct Operand {
    u64 descriptor;
    u32 format;
    bool is_fp8, is_k_major;

    INLINE void check() const {
        const u32 swizzle = field(descriptor, 61, 3);
        assert(field(descriptor, 46, 3) == 1 && "bits 46 to 48 of a tile's descriptor must be 1");
        assert(field(descriptor, 49, 12) == 0 && "the model knows no base offsets");
        assert((swizzle == 2 || swizzle == 4 || swizzle == 6) && "the model knows only swizzles of 16-byte atoms");
        assert(format < 2 && "the model knows only FP16, BF16, e4m3 and e5m2");
    }

    INLINE float at(int row, int k, int rank) const {
        const int bytes = is_fp8 ? 1 : 2, span = 256 >> field(descriptor, 61, 3) / 2;
        const u32 leading = field(descriptor, 16, 14) * 16, stride = field(descriptor, 32, 14) * 16;
        u32 address = field(descriptor, 0, 14) * 16;
        if (is_k_major) {
            address += row / 8 * stride + row % 8 * span + k * bytes;
        } else {
            address +=
                (row * bytes >> __ffs(span) - 1) * leading + (row * bytes & span - 1) + k / 8 * stride + k % 8 * span;
        }
        address ^= (address >> 7 & span / 16 - 1) << 4;
        const u32 bits = load_shared(address, bytes, rank);
        if (is_fp8) return format == 0 ? e4m3{u8(bits)}.widen() : e5m2{u8(bits)}.widen();
        return format == 0 ? f16{u16(bits)}.widen() : bf16{u16(bits)}.widen();
    }
};

INLINE int width_of(u32 descriptor) {
    return field(descriptor, 17, 6) * 8;
}

/// Each block's lanes get its own rows, times the columns of all the blocks.
template <int depth>
__device__ __noinline__ void execute(Multiply m, int blocks) {
    const Operand a = {m.rows, field(m.descriptor, 7, 3), m.is_fp8, !field(m.descriptor, 15, 1)};
    const Operand b = {m.columns, field(m.descriptor, 10, 3), m.is_fp8, !field(m.descriptor, 16, 1)};
    a.check(), b.check();
    const int width = width_of(m.descriptor), share = width / blocks;
#pragma unroll 1
    for (int row = lane_index(); row < lanes * blocks; row += 32) {
        float left[depth];
        EACH (k, depth) left[k] = a.at(row % lanes, k, row / lanes);
        volatile Multiprocessor &target = multiprocessor_of(row / lanes);
        float *cells = const_cast<float *>(&target.cells[m.sums][row % lanes]);
#pragma unroll 1
        for (int first = 0; first < width; first += 8) {
            float sums[8], right[8];
            EACH (i, 8) {
                sums[i] = m.keep ? __ldcg(cells + (first + i) * lanes) : 0;
                right[i] = b.at((first + i) % share, lane_index() % depth, (first + i) / share);
            }
            EACH (i, 8) {
                EACH (k, depth) sums[i] = fmaf(left[k], __shfl_sync(~0u, right[i], k), sums[i]);
                __stcg(cells + (first + i) * lanes, sums[i]);
            }
        }
    }
}

INLINE void mark(const Multiply &m, int blocks, Column state) {
    meet_warp();
    for (int rank = 0; rank < blocks; rank++)
        for (int column = lane_index(); column < width_of(m.descriptor); column += 32)
            multiprocessor_of(rank).state[m.sums + column] = state;
    meet_warp();
}

__device__ __noinline__ void issue(Multiply m, int blocks) {
    meet_warp();
    volatile Multiprocessor &own = multiprocessor_of(own_rank());
    const int width = width_of(m.descriptor);
    assert(own_rank() == 0 && "only a pair's first block may multiply");
    assert(own.blocks == blocks && "all of a kernel's instructions must have one cta_group");
    assert(field(m.descriptor, 4, 2) == 1 && "the sums must be FP32");
    assert((m.descriptor & 0xe080604f) == 0 && "the model knows no sparsity, saturation, negation or shift");
    assert(field(m.descriptor, 24, 5) * 16 == lanes * blocks && "the model knows only 128 rows for each block");
    assert(width >= 16 * blocks && width <= 256 && width % (16 * blocks) == 0 && "there is no such shape");
    assert(m.sums + width <= own.allocated && "the sums lie outside what was allocated");
    assert((!m.keep || own.state[m.sums] != unwritten) && "a multiply adds to sums that were never written");
    const int place = own.queued;
    assert(place < most_queued && "too many multiplies without a commit");
    __syncwarp();
    const_cast<Multiply &>(own.queue[place]) = m;
    own.queued = place + 1;
    mark(m, blocks, being_written);
}

__device__ __noinline__ void finish_multiplies(int blocks) {
    meet_warp();
    volatile Multiprocessor &own = multiprocessor_of(own_rank());
    const int count = own.queued;
    for (int i = 0; i < count; i++) {
        const Multiply m = const_cast<Multiply &>(own.queue[i]);
        m.is_fp8 ? execute<32>(m, blocks) : execute<16>(m, blocks);
    }
    for (int i = 0; i < count; i++) mark(const_cast<Multiply &>(own.queue[i]), blocks, written);
    own.queued = 0;
    meet_warp();
}

__device__ __noinline__ void check_load(u32 address) {
    meet_warp();
    const u32 lane = address >> 16, column = address & 0xffff;
    volatile Multiprocessor &own = multiprocessor_of(own_rank());
    assert(lane / 32 == threadIdx.x / 32 % 4 && lane % 16 == 0 && "a warp may read only its own lanes");
    assert(column + 16 <= own.allocated && "a load lies outside what was allocated");
    assert(own.state[column + lane_index() % 16] == written && "sums are read too early");
}

/// A thread has two columns of each eight, in two rows that are eight apart.
__device__ __noinline__ float loaded_value(u32 address, int index) {
    const u32 lane = (address >> 16) + lane_index() / 4 + (index & 2) * 4;
    const u32 column = (address & 0xffff) + lane_index() % 4 * 2 + (index & 1) + (index & 4) * 2;
    return multiprocessor_of(own_rank()).cells[column][lane];
}

} // namespace model

template <int blocks>
INLINE void allocate_tensor_memory(u32 &address, int columns) {
    model::placement_of(model::own_rank()) = SPECIAL_REGISTER(u32, "r", "smid");
    model::meet_warp();
    volatile model::Multiprocessor &own = model::multiprocessor_of(model::own_rank());
    assert(columns >= 32 && columns <= model::columns && __popc(columns) == 1 &&
           "allocate a power of two, from 32 to 512");
    assert(own.allocated == 0 && "an earlier block did not free its tensor memory");
    __syncwarp();
    for (int column = lane_index(); column < columns; column += 32) own.state[column] = model::unwritten;
    own.allocated = columns, own.blocks = blocks, own.allocating_warp = threadIdx.x / 32, address = 0;
    model::meet_warp();
}

template <int blocks>
INLINE void free_tensor_memory(u32 address, int columns) {
    model::meet_warp();
    volatile model::Multiprocessor &own = model::multiprocessor_of(model::own_rank());
    assert(address == 0 && columns == own.allocated && own.blocks == blocks && "free just what was allocated");
    assert(own.allocating_warp == threadIdx.x / 32 && "the warp that allocated must free");
    assert(own.queued == 0 && "tensor memory is freed under a multiply");
    __syncwarp();
    own.allocated = 0;
    model::meet_warp();
}

template <int blocks, bool is_fp8>
INLINE void tensor_multiply(u32 sums, u64 rows, u64 columns, u32 descriptor, bool keep) {
    model::issue({rows, columns, sums, descriptor, is_fp8, keep}, blocks);
}

template <int blocks>
INLINE void commit_multiplies(Barrier &done) {
    model::finish_multiplies(blocks);
    if (lane_index() < blocks) done.arrive_in(lane_index());
    __syncwarp();
}

/// Until the wait, each register is a NaN that holds the address.
INLINE void load_tensor_memory(float *to, u32 address) {
    model::check_load(address);
    EACH (i, 8) to[i] = __uint_as_float(0xff800200 | address);
}

template <int count>
INLINE void wait_for_tensor_loads(float *loaded) {
    EACH (i, count) loaded[i] = model::loaded_value(__float_as_uint(loaded[i]) & 0x7f01ff, i % 8);
}

INLINE void fence_after_waiting() {
    __threadfence();
}
INLINE void fence_before_arriving() {
    __threadfence();
}
