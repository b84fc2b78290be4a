// The contraction for few rows, where reading b takes all the time. Each lane fetches runs of b's rows some slices
// ahead, decodes them in registers, and multiplies them there with mma.sync. That reorders k, and a is staged in the
// same order.
#pragma once
#include "contraction/parts.cuh"
#include "tile/run_loader.cuh"
#include "tile/run_stager.cuh"

template <class Schedule, class Algorithm>
struct StreamedKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Reader = typename Algorithm::BReader;
    static constexpr int threads = 32 * Schedule::warps, terms = Reader::terms, products = Parts::products;
    static constexpr int tile_m = Schedule::tile_m, tile_k = Schedule::tile_k, part_size = Schedule::tile_n / products;
    static constexpr int slice_k = 4 * Reader::run, slices = tile_k / slice_k;
    static constexpr int run_vectors = Reader::run * Reader::element_bytes / 16;
    /// A warp's runs of 16 rows of b. They take the products in turn.
    static constexpr int blocks = Schedule::tile_n / 16 / Schedule::warps;
    static constexpr bool has_scales = Parts::A::scales + Parts::B::scales > 0;
    using Stage = StagedRuns<terms, tile_m, slices, run_vectors>;
    using Stager = RunStager<typename Algorithm::AReader, typename Algorithm::Args, Stage, tile_m, tile_k, threads>;
    using Loader = RunLoader<Reader, slices, 2 * blocks, threads>;
    static constexpr int ring_stages = Schedule::stages;
    using Sums = Accumulator<blocks, tile_m>;

    struct Stages {
        Stage of_a[2];
        typename Loader::Stage of_b[ring_stages];
    };
    struct Shared {
        union {
            Stages stages;
            typename Parts::AccumulatorTile accumulator;
        };
        typename Parts::Broadcasts broadcasts;
    };
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        const Parts parts{p, algorithm};
        if (parts.adds_partials()) return parts.add_partials();
        Shared &shared = shared_memory_as<Shared>();
        wait_for_previous_kernel();
        parts.for_own_tiles([&](const TileCoord &coord, StepRange steps) INLINE_LAMBDA {
            Sums accumulator = {};
            const auto compute_broadcasts = [&] {
                shared.broadcasts.template compute<threads>(parts.output(), algorithm, coord, threadIdx.x);
            };
            if (steps.count > 0) {
                Tile(parts, coord, steps).accumulate(shared.stages, accumulator, compute_broadcasts);
            } else {
                compute_broadcasts();
            }
            // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that have room.
            let_next_kernel_start();
            wait_for_copies<0>();
            __syncthreads(); // The accumulator takes the stages' place.
            EACH (block, blocks)
                shared.accumulator.put(accumulator[block], block % products * part_size + first_row(block), 0);
            if (parts.cluster().splits_k()) {
                share_with_cluster();
            } else {
                __syncthreads();
            }
            parts.staged_epilogue(shared.broadcasts, coord)
                .template finish_tile<threads>(shared.accumulator, parts.cluster(), threadIdx.x);
        });
        if (parts.cluster().splits_k()) meet_cluster(); // Other blocks may still read this one's accumulator.
    }

private:
    /// In its product's part of the tile.
    static INLINE int first_row(int block) { return (threadIdx.x / 32 * (blocks / products) + block / products) * 16; }

    class Tile {
    public:
        INLINE Tile(const Parts &parts, const TileCoord &coord, StepRange steps)
            : parts(parts), coord(coord), first_k(steps.first * tile_k),
              end_k(min(parts.p.k, (steps.first + steps.count) * tile_k)),
              stager(args(), coord.m, parts.output().end_m(coord), parts.algorithm.a_batch(coord)) {
            const Batch batch = parts.algorithm.b_batch(coord);
            EACH (i, 2 * blocks)
                rows[i] = Reader::row(args(), i / 2 % products, min(coord.n + row_of(i), parts.p.b.rows - 1), batch);
        }

        /// Calls `meanwhile` once the first loads are on their way.
        template <class Meanwhile>
        INLINE void accumulate(Stages &stages, Sums &accumulator, Meanwhile meanwhile) {
            EACH (slice, ahead) copy_words<true>(stages.of_b[slice], first_k + slice * slice_k);
            load_step<true>(first_k);
            meanwhile();
            int k = first_k;
#pragma unroll 1
            for (; k + tile_k + at_least(tile_k, ahead * slice_k) <= end_k; k += tile_k)
                step<false>(stages, k, accumulator);
#pragma unroll 1
            for (; k < end_k; k += tile_k) step<true>(stages, k, accumulator);
        }

    private:
        static constexpr int ahead = ring_stages - 1;

        INLINE const auto &args() const { return parts.algorithm.args; }
        static INLINE int row_of(int i) { return first_row(i / 2) + i % 2 * 8 + lane_index() / 4; }

        /// This lane's, in the slice that starts at `k`. Runs past the end repeat the last one.
        template <bool nears_end>
        INLINE int own_k(int k) const {
            return nears_end ? min(k + run_start, end_k - Reader::run) : k + run_start;
        }
        INLINE int scale_step(int k) const { return min(k, end_k - 1) / u32(at_most(tile_k, scale_block_k)); }

        template <bool nears_end>
        INLINE auto runs_at(int k) const {
            return [=, this](int i, auto fetcher)
                       INLINE_LAMBDA { Reader::load(args(), i / 2 % products, rows[i], own_k<nears_end>(k), fetcher); };
        }

        template <bool nears_end>
        INLINE void copy_words(typename Loader::Stage &stage, int k) const {
            if (!nears_end || k < end_k) loader.copy_words(stage, runs_at<nears_end>(k));
            commit_copies();
        }

        /// All of a step's loads into registers leave together, since a wait for one of them is a wait for most.
        template <bool nears_end>
        INLINE void load_step(int step_k) {
            stager.load(step_k, end_k);
            EACH (slice, slices) {
                const int k = step_k + slice * slice_k;
                loader.load_elements(slice, runs_at<nears_end>(k));
                if constexpr (has_scales) {
                    int row[2 * blocks], step[2 * blocks];
                    EACH (i, 2 * blocks) {
                        row[i] = i / 2 % products * part_size + row_of(i);
                        step[i] = scale_step(k);
                    }
                    parts.scales(coord).template load<typename Parts::B>(row, step, coming_scales[slice]);
                }
            }
        }

        /// The warps meet only here, for a's sake. Each then runs through the step's slices on its own.
        template <bool nears_end>
        INLINE void step(Stages &stages, int step_k, Sums &accumulator) {
            Stage &of_a = stages.of_a[a_stage];
            a_stage ^= 1;
            stager.store(of_a, step_k, end_k);
            loader.advance();
            EACH (slice, slices)
                EACH (i, 2 * blocks) row_scales[slice][i] = coming_scales[slice][i];
            load_step<nears_end>(step_k + tile_k);
            __syncthreads();
            int last_slice = -1; // One that k ends within. Masking costs too much to be in the others' code.
            EACH (slice, slices) {
                const int k = step_k + slice * slice_k;
                if (nears_end && k >= end_k) break;
                copy_words<nears_end>(stages.of_b[(b_stage + slice + ahead) % ring_stages], k + ahead * slice_k);
                wait_for_copies<ahead>();
                loader.move_to_front(slice);
                EACH (i, 2 * blocks) row_scales[0][i] = row_scales[slice][i];
                if (nears_end && k + slice_k > end_k) {
                    last_slice = slice;
                    break;
                }
                add_slice<false>(stages, of_a, slice, k, accumulator);
            }
            if (nears_end && last_slice >= 0)
                add_slice<true>(stages, of_a, last_slice, step_k + last_slice * slice_k, accumulator);
            b_stage = slices % ring_stages == 0 ? 0 : (b_stage + slices) % ring_stages;
        }

        template <bool is_partial>
        INLINE void add_slice(const Stages &stages, const Stage &of_a, int slice, int k, Sums &accumulator) const {
            Sums partial = {};
            multiply<is_partial>(of_a, stages.of_b[(b_stage + slice) % ring_stages], slice, k,
                                 Schedule::promotes ? partial : accumulator);
            if constexpr (Schedule::promotes) promote(partial, row_scales[0], k, accumulator);
        }

        template <bool is_partial>
        INLINE void multiply(const Stage &stage, const typename Loader::Stage &of_b, int slice, int k,
                             Sums &sums) const {
            using RowElement = typename Schedule::BFormats::Usual::Element;
            using ColumnElement = typename Schedule::AFormats::Usual::Element;
            u32 decoded[2 * blocks][terms][4 * run_vectors];
            EACH (i, 2 * blocks) {
                u32 loaded[Reader::loaded_words];
                loader.read(of_b, i, runs_at<is_partial>(k), loaded);
                Reader::decode(args(), i / 2 % products, rows[i], own_k<is_partial>(k), loaded, decoded[i]);
            }
            const bool is_past_end = is_partial && k + run_start >= end_k;
            EACH (v, run_vectors)
                EACH (term, terms)
                    EACH (column, tile_m / 8) {
                        const uint4 staged = stage.fragment(term, column, slice, v, lane);
                        EACH (half, 2)
                            EACH (block, blocks) {
                                u32 fragment[4];
                                EACH (i, 4)
                                    fragment[i] =
                                        is_past_end ? 0 : decoded[2 * block + i % 2][term][4 * v + 2 * half + i / 2];
                                mma<RowElement, ColumnElement, false>(sums[block] + 4 * column, fragment,
                                                                      half ? staged.z : staged.x,
                                                                      half ? staged.w : staged.y);
                            }
                    }
        }

        INLINE void promote(const Sums &partial, const float *scales, int k, Sums &accumulator) const {
            using Layout = Fragment<tile_m>;
            int column[tile_m / 4], step[tile_m / 4];
            float column_scales[tile_m / 4];
            EACH (i, tile_m / 4) {
                column[i] = i / 2 * 8 + Layout::lane_column() + i % 2;
                step[i] = scale_step(k);
            }
            parts.scales(coord).template load<typename Parts::A>(column, step, column_scales);
            EACH (block, blocks)
                EACH (i, Layout::size) {
                    const float scale =
                        has_scales ? scales[2 * block + i / 2 % 2] * column_scales[i / 4 * 2 + i % 2] : 1.0f;
                    accumulator[block][i] = fmaf(partial[block][i], scale, accumulator[block][i]);
                }
        }

        const Parts &parts;
        const TileCoord &coord;
        const int first_k, end_k;
        const u32 lane = kept(lane_index());
        const int run_start = kept(lane_index() % 4) % 4 * Reader::run;
        Stager stager;
        typename Reader::Row rows[2 * blocks];
        Loader loader;
        float coming_scales[slices][2 * blocks] = {}, row_scales[slices][2 * blocks];
        u32 a_stage = 0, b_stage = 0;
    };
};
