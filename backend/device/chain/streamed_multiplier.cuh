// A warp's two products of 16 rows, from operands that it decodes in registers. Each lane takes runs of 8 columns, so
// the first sum goes in another order, and the second product's columns lie in one.
#pragma once
#include "chain/stored_rows.cuh"

template <class Algorithm, class Slice>
class StreamedMultiplier {
public:
    using Keys = StoredRows<typename Algorithm::Keys, Slice::keys, Slice::size>;
    using Values = StoredRows<typename Algorithm::Values, Slice::keys, Slice::value_size>;
    using Queries = Packed<2, 8>[Slice::size / 16][32]; // Each lane's operand for each slice.

    float sums[Slice::value_size / 2];

    /// The whole block calls this, each warp with its copy of a `tile` as `RowGatherer` leaves it.
    INLINE void start(const u8 *tile, int warp, Queries &queries) {
#pragma unroll 1
        for (int run = warp; run < Slice::size / 32; run += sylvite::abi::streamed_chain_warps) {
            const u8 *first = tile + run / 2 * Slice::rows * 128 + swizzled<128>(quad(), 2 * depth_of(run));
            const uint4 upper = *reinterpret_cast<const uint4 *>(first),
                        lower = *reinterpret_cast<const uint4 *>(first + 8 * 128);
            queries[2 * run][lane_index()] = {{upper.x, lower.x, upper.y, lower.y}};
            queries[2 * run + 1][lane_index()] = {{upper.z, lower.z, upper.w, lower.w}};
        }
        EACH (i, Slice::value_size / 2) sums[i] = 0;
        __syncthreads();
    }

    template <class Arguments, class SourceOf>
    static INLINE void multiply_scores(const Arguments &args, const u8 *tile, int size, SourceOf source_of,
                                       const Queries &queries, float (&scores)[Slice::keys / 2]) {
        using Element = typename Algorithm::Key;
        EACH (run, Slice::size / 32) {
            const Packed<2, 8> rows[2] = {queries[2 * run][lane_index()], queries[2 * run + 1][lane_index()]};
            EACH (octet, Slice::keys / 8) {
                const int key = 8 * octet + quad();
                const auto words =
                    decoded<typename Algorithm::Keys>(args, source_of(key), run / 2 * 64 + depth_of(run), size,
                                                      Keys::run_at(tile, key, run / 2, depth_of(run)));
                EACH (half, 2)
                    mma<Element, Element, false>(scores + 4 * octet, rows[half].word, words.word[2 * half],
                                                 words.word[2 * half + 1]);
            }
        }
    }

    template <class Arguments, class SourceOf, class Weights>
    INLINE void multiply_values(const Arguments &args, const u8 *tile, int size, SourceOf source_of,
                                const Weights &weights) {
        using Element = typename Algorithm::Value;
        EACH (slice, Slice::keys / 16)
            EACH (block, Slice::value_size / 64) {
                u32 pairs[2][8];
                EACH (half, 2)
                    pair_values(args, tile, size, source_of, 16 * slice + 8 * half + lane_index() % 4 * 2, block,
                                pairs[half]);
                EACH (term, Algorithm::terms)
                    EACH (i, 8)
                        mma<Element, Element, false>(sums + 32 * block + 4 * i, weights[term][slice], pairs[0][i],
                                                     pairs[1][i]);
            }
    }

    /// Writes this lane's part of its upper or lower row, in the columns' own order.
    INLINE void write_sums(bool is_lower, float *row) const {
        EACH (block, Slice::value_size / 64)
            EACH (run, 4) {
                float4 own;
                EACH (i, 4) {
                    const int place = 32 * block + 4 * (run % 2 * 4 + i) + run / 2;
                    (&own.x)[i] = is_lower ? sums[place + 2] : sums[place];
                }
                *reinterpret_cast<float4 *>(row + 64 * block + lane_index() % 4 * 16 + 4 * run) = own;
            }
    }

private:
    static INLINE int quad() { return lane_index() / 4; }
    /// Within its block of 64.
    static INLINE int depth_of(int run) { return lane_index() % 4 * 16 + run % 2 * 8; }

    /// For each of this lane's 8 columns, the values of `key` and the next.
    template <class Arguments, class SourceOf>
    static INLINE void pair_values(const Arguments &args, const u8 *tile, int size, SourceOf source_of, int key,
                                   int block, u32 (&pairs)[8]) {
        using Reader = typename Algorithm::Values;
        const auto decode = [&](int i, const auto &run) {
            return decoded<Reader>(args, source_of(key + i), 64 * block + 8 * quad(), size, run);
        };
        const auto low = Values::run_at(tile, key, block, 8 * quad()),
                   high = Values::run_at(tile, key + 1, block, 8 * quad());
        if constexpr (Reader::widens) {
            // Codes take half as many shuffles of bytes.
            EACH (half, 2) {
                const auto wide = decode(0, Packed<1, 8>{{__byte_perm(low.word[half], high.word[half], 0x5140),
                                                          __byte_perm(low.word[half], high.word[half], 0x7362)}});
                EACH (i, 4) pairs[4 * half + i] = wide.word[i];
            }
        } else {
            const auto first = decode(0, low), second = decode(1, high);
            EACH (i, 8) pairs[i] = __byte_perm(first.word[i / 2], second.word[i / 2], i % 2 ? 0x7632 : 0x5410);
        }
    }
};
