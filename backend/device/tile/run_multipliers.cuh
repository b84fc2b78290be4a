// Multiplies runs of b that lanes hold in registers by a's rows, which are staged in the same order of k.
//
// A slice of k is four lanes' parts, each of `lane_vectors`. A vector of a lane's row feeds two instructions. In each
// stage, `place_of` takes a vector of a row, counted along the step, and is linear in whole groups of 8 rows.
#pragma once
#include "instructions/mma.cuh"
#include "instructions/tma.cuh"
#include "instructions/wgmma.cuh"
#include "tile/fragment.cuh"

/// By mma.sync.
template <class RowElement, class ColumnElement, int terms, int rows, int slices, int lane_vectors>
struct WarpRunMultiplier {
    /// A plane holds one vector of each lane's part, for every row.
    struct Stage {
        // The padding keeps neighbouring vectors of a row on distinct banks.
        static constexpr int pitch = 4 * rows + (lane_vectors >= 8 ? 1 : lane_vectors >= 4 ? 2 : 4);
        uint4 vectors[terms][slices * lane_vectors * pitch];

        static INLINE int place_of(int row, u32 vector) {
            return (vector / (4 * lane_vectors) * lane_vectors + vector % lane_vectors) * pitch + 4 * row +
                   vector / lane_vectors % 4;
        }
        INLINE void put(int term, int place, const u32 *words) {
            vectors[term][place] = {words[0], words[1], words[2], words[3]};
        }
    };

    static INLINE void publish_stage() {}
    template <class Sums>
    static INLINE void wait(Sums &) {}

    /// `vector` counts along the lane's parts of the step.
    template <int blocks>
    static INLINE void multiply(const Stage &stage, int term, int vector, u32 lane, u32 (&fragments)[2][blocks][4],
                                float (&sums)[blocks][rows / 2]) {
        EACH (column, rows / 8) {
            const uint4 staged = (stage.vectors[term] + lane)[vector * Stage::pitch + 32 * column];
            EACH (half, 2)
                EACH (block, blocks)
                    mma<RowElement, ColumnElement, false>(sums[block] + 4 * column, fragments[half][block],
                                                          half ? staged.z : staged.x, half ? staged.w : staged.y);
        }
    }
};

/// By wgmma, which takes far fewer instructions for many rows of a.
template <class Format, int rows, int slices, int lane_vectors>
struct WarpgroupRunMultiplier {
    /// Tiles of swizzled rows, as TMA would leave them. Each holds one half of four vectors of every lane's part.
    struct Stage {
        static constexpr int tile_words = 32 * rows;
        alignas(1024) u32 words[2][slices * lane_vectors / 4 * tile_words];

        static INLINE int place_of(int row, u32 vector) {
            const u32 own = vector / (4 * lane_vectors) * lane_vectors + vector % lane_vectors;
            return own / 4 * tile_words + 32 * row + 4 * (own % 4 * 2 ^ row % 8) + vector / lane_vectors % 4;
        }
        INLINE void put(int, int place, const u32 *from) {
            EACH (i, 4) words[i / 2][place ^ i % 2 * 4] = from[i];
        }
    };

    static INLINE void publish_stage() { fence_before_tma(); }
    template <int blocks>
    static INLINE void wait(float (&sums)[blocks][rows / 2]) {
        wgmma_wait<0>();
        EACH (block, blocks) pin<rows / 2>(sums[block]);
    }

    /// The next vector is decoded while this one is multiplied.
    template <int blocks>
    static INLINE void multiply(const Stage &stage, int, int vector, u32, u32 (&fragments)[2][blocks][4],
                                float (&sums)[blocks][rows / 2]) {
        const WgmmaTile<false> first(reinterpret_cast<const u8 *>(&stage));
        EACH (half, 2)
            EACH (block, blocks) pin<4>(reinterpret_cast<i32 *>(fragments[half][block]));
        wgmma_begin();
        EACH (half, 2)
            EACH (block, blocks)
                Wgmma<rows>::template from_registers<Format>(
                    sums[block], fragments[half][block],
                    first.after(half * sizeof(stage.words[0]) / 16 + vector / 4 * Stage::tile_words / 4)
                        .at(0, vector % 4),
                    true);
        wgmma_commit();
        wgmma_wait<1>();
    }
};
