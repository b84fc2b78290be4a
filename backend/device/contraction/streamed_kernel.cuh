// The contraction for few rows, where reading and decoding b take all the time. Each lane fetches runs of b's rows a
// step ahead, decodes them in registers, and multiplies them there. That reorders k, and a is staged in
// the same order. Teams of warps take the parts of the tile's k, and meet only at the end.
#pragma once
#include "contraction/parts.cuh"
#include "tile/run_loader.cuh"
#include "tile/run_multipliers.cuh"
#include "tile/run_stager.cuh"

template <class Schedule, class Algorithm>
struct StreamedKernel {
    using Parts = ContractionParts<Schedule, Algorithm>;
    using Reader = typename Algorithm::BReader;
    static constexpr int teams = Schedule::warps_k, team_threads = 32 * Schedule::warps_n,
                         threads = teams * team_threads;
    static constexpr int terms = Reader::terms, products = Parts::products;
    static constexpr int tile_m = Schedule::tile_m, tile_k = Schedule::tile_k, part_size = Schedule::tile_n / products;
    /// A team's part of a step, and a lane's runs in that. A slice is four lanes' adjacent ones.
    static constexpr int team_k = tile_k / teams, runs = team_k / (4 * Reader::run), adjacent = Schedule::adjacent_runs;
    static constexpr int slices = runs / adjacent, slice_k = team_k / slices;
    static_assert(adjacent <= 2, "with more, each load would touch twice the lines of the cache");
    static constexpr int run_vectors = Reader::run * Reader::element_bytes / 16;
    /// A warp's sets of 16 rows of b, and a lane's rows, which take the products in turn.
    static constexpr int blocks = Schedule::tile_n / 16 / Schedule::warps_n, lane_rows = 2 * blocks;
    static constexpr bool has_scales = Parts::A::scales + Parts::B::scales > 0;
    /// The parts of a team's step that are promoted together.
    static constexpr int stretches = has_scales ? at_most(divide_up(team_k, scale_block_k), runs) : runs,
                         stretch_k = team_k / stretches;
    using AFormat = typename Schedule::AFormats::Usual;
    using Multiplier =
        Either<Schedule::by_warpgroups, WarpgroupRunMultiplier<AFormat, tile_m, slices, adjacent * run_vectors>,
               WarpRunMultiplier<typename Schedule::BFormats::Usual::Element, typename AFormat::Element, terms, tile_m,
                                 slices, adjacent * run_vectors>>;
    using Stage = typename Multiplier::Stage;
    using Stager =
        RunStager<typename Algorithm::AReader, typename Algorithm::Args, Stage, tile_m, team_k, team_threads>;
    using Sums = Accumulator<blocks, tile_m>;

    using Stages = Stage[2][teams];
    struct Results {
        typename Parts::AccumulatorTile accumulator;
        float of_other_teams[at_least((teams - 1) * tile_m * Schedule::tile_n, 1)];
    };
    struct Shared {
        union {
            Stages stages;
            Results results;
        };
        typename Parts::Broadcasts broadcasts;
    };
    static_assert(sizeof(Shared) <= Schedule::shared_bytes);

    static INLINE void run(const ContractionParams &p, const Algorithm &algorithm) {
        Parts parts{p, algorithm};
        if (parts.adds_partials()) return parts.add_partials();
        Shared &shared = shared_memory_as<Shared>();
        parts.template find_groups<threads>(&shared);
        wait_for_previous_kernel();
        parts.for_own_tiles([&](const TileCoord &coord, StepRange steps) INLINE_LAMBDA {
            Sums accumulator = {};
            const auto compute_broadcasts = [&] {
                shared.broadcasts.template compute<threads>(parts.output(), algorithm, coord, threadIdx.x);
            };
            if (steps.count <= 0) {
                compute_broadcasts();
            } else if (adjacent == 1 || Reader::sharing_shift(algorithm.args) > 0) {
                Tile<adjacent>(parts, coord, steps).accumulate(shared.stages, accumulator, compute_broadcasts);
            } else {
                Tile<1>(parts, coord, steps).accumulate(shared.stages, accumulator, compute_broadcasts);
            }
            // Any sooner, and the next kernel's blocks would crowd onto the multiprocessors that have room.
            let_next_kernel_start();
            __syncthreads(); // The results take the stages' place.
            add_up_teams(shared.results, accumulator);
            if (parts.cluster().splits_k()) {
                share_with_cluster();
            } else {
                __syncthreads();
            }
            parts.staged_epilogue(shared.broadcasts, coord)
                .template finish_tile<threads>(shared.results.accumulator, parts.cluster(), threadIdx.x);
        });
        if (parts.cluster().splits_k()) meet_cluster(); // Other blocks may still read this one's accumulator.
    }

private:
    static INLINE int team() { return teams == 1 ? 0 : __shfl_sync(~0u, threadIdx.x / team_threads, 0); }

    /// Of a lane's row `i`, in its product's part of the tile.
    static INLINE int row_of(int i) {
        return (threadIdx.x % team_threads / 32 * (lane_rows / products) + i / products) * 8 + lane_index() / 4;
    }
    static INLINE int row_in_tile(int i) { return i % products * part_size + row_of(i); }

    static INLINE void add_up_teams(Results &results, const Sums &accumulator) {
        const auto sum_of = [&](int other, int block, int i) -> float & {
            const int place = ((other - 1) * blocks + block) * (tile_m / 2) + i;
            return results.of_other_teams[place * team_threads + threadIdx.x % team_threads];
        };
        const int own = team();
        if (own > 0)
            EACH (block, blocks)
                EACH (i, tile_m / 2) sum_of(own, block, i) = accumulator[block][i];
        if (teams > 1) __syncthreads();
        if (own > 0) return;
        EACH (block, blocks)
            EACH (i, tile_m / 2) {
                float sum = accumulator[block][i];
                EACH (other, teams - 1) sum = add_sums<typename Algorithm::Sum>(sum, sum_of(other + 1, block, i));
                results.accumulator
                    .values[i / 4 * 8 + Fragment<tile_m>::lane_column() + i % 2][row_in_tile(2 * block + i / 2 % 2)] =
                    sum;
            }
    }

    /// `sharing` adjacent runs have the same short elements.
    template <int sharing>
    class Tile {
    public:
        INLINE Tile(const Parts &parts, const TileCoord &coord, StepRange steps)
            : parts(parts), tile_scales(parts.scales(coord)), first_k((steps.first * teams + own_team) * team_k),
              end_k(min(parts.p.k, (steps.first + steps.count) * tile_k)),
              stager(args(), coord.m, parts.output().end_m(coord), tile_scales.a_batch) {
            EACH (i, lane_rows)
                rows[i] = Reader::row(args(), i % products, min(coord.n + row_of(i), parts.p.b.rows - 1),
                                      tile_scales.b_batch);
        }

        /// Calls `meanwhile` once the first loads are on their way.
        template <class Meanwhile>
        INLINE void accumulate(Stages &stages, Sums &accumulator, Meanwhile meanwhile) {
            load_step(first_k);
            meanwhile();
            int k = first_k, stage = 0;
            // With two steps in a turn, each has registers of its own to load into, and nothing is copied.
#pragma unroll 1
            while (k + team_k <= end_k) {
                step<false>(stages[0][own_team], k, accumulator);
                k += tile_k;
                stage = 1;
                if (k + team_k > end_k) break;
                step<false>(stages[1][own_team], k, accumulator);
                k += tile_k;
                stage = 0;
            }
            if (k < end_k) step<true>(stages[stage][own_team], k, accumulator);
            Multiplier::wait(accumulator);
        }

    private:
        INLINE const auto &args() const { return parts.algorithm.args; }

        /// Of this lane's `run` in the step, counted along k.
        INLINE int index_of(int step_k, int run) const {
            return int(u32(step_k) / Reader::run) + (run / adjacent * 4 + int(lane % 4)) * adjacent + run % adjacent;
        }
        /// Runs past the end repeat the last one.
        INLINE int clamped(int index) const { return min(index, int(u32(end_k) / Reader::run) - 1); }
        INLINE int scale_step(int k) const { return min(k, end_k - 1) / u32(at_most(tile_k, scale_block_k)); }

        /// The loads are in no branch, where each would be waited for.
        INLINE void load_step(int step_k) {
            stager.load(step_k, end_k);
            loader.load(u64(parts.p.b.policy), [&](int i, int run, auto fetcher) INLINE_LAMBDA {
                Reader::load(args(), i % products, rows[i], clamped(index_of(step_k, run)), fetcher);
            });
            if constexpr (has_scales)
                EACH (stretch, stretches) {
                    int row[lane_rows], step[lane_rows];
                    EACH (i, lane_rows) {
                        row[i] = row_in_tile(i);
                        step[i] = scale_step(step_k + stretch * stretch_k);
                    }
                    tile_scales.template load<typename Parts::B>(row, step, coming_scales[stretch]);
                }
        }

        /// k ends within a partial step. Masking costs too much to be in the others' code.
        template <bool is_partial>
        INLINE void step(Stage &of_a, int step_k, Sums &accumulator) {
            stager.template store<is_partial>(of_a, step_k, end_k);
            Multiplier::publish_stage();
            loader.advance();
            float row_scales[stretches][lane_rows];
            EACH (stretch, stretches)
                EACH (i, lane_rows) row_scales[stretch][i] = coming_scales[stretch][i];
            if constexpr (!is_partial) load_step(step_k + tile_k);
            Multiplier::wait(accumulator); // The other stage is written next.
            sync_threads(1 + own_team, team_threads);
            EACH (stretch, stretches) {
                const auto is_past_end = [&](int run) {
                    return is_partial && step_k + run / adjacent * slice_k + run % adjacent * Reader::run >= end_k;
                };
                const int first = stretch * runs / stretches;
                if (is_past_end(first)) break;
                Sums partial = {};
                EACH (run, runs / stretches)
                    if (!is_past_end(first + run))
                        multiply<is_partial>(of_a, first + run, step_k, Schedule::promotes ? partial : accumulator);
                if constexpr (Schedule::promotes)
                    promote(partial, row_scales[stretch], step_k + stretch * stretch_k, accumulator);
            }
        }

        template <bool is_partial>
        INLINE void multiply(const Stage &of_a, int run, int step_k, Sums &sums) const {
            const int index = index_of(step_k, run), k = (is_partial ? clamped(index) : index) * Reader::run;
            u32 decoded[lane_rows][terms][4 * run_vectors];
            EACH (i, lane_rows) Reader::decode(args(), i % products, rows[i], k, loader.words(i, run), decoded[i]);
            const bool is_past_end = is_partial && clamped(index) != index;
            EACH (v, run_vectors)
                EACH (term, terms) {
                    u32 fragments[2][blocks][4];
                    EACH (half, 2)
                        EACH (block, blocks)
                            EACH (i, 4)
                                fragments[half][block][i] =
                                    is_past_end ? 0 : decoded[2 * block + i % 2][term][4 * v + 2 * half + i / 2];
                    Multiplier::multiply(of_a, term, run * run_vectors + v, lane, fragments, sums);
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
            tile_scales.template load<typename Parts::A>(column, step, column_scales);
            EACH (block, blocks)
                EACH (i, Layout::size) {
                    const float scale =
                        has_scales ? scales[2 * block + i / 2 % 2] * column_scales[i / 4 * 2 + i % 2] : 1.0f;
                    accumulator[block][i] = fmaf(partial[block][i], scale, accumulator[block][i]);
                }
        }

        const Parts &parts;
        const TileScales<Algorithm> tile_scales;
        const int own_team = team(), first_k, end_k;
        const u32 lane = kept(lane_index());
        Stager stager;
        typename Reader::Row rows[lane_rows];
        RunLoader<Reader, lane_rows, runs, sharing> loader;
        float coming_scales[stretches][lane_rows] = {};
    };
};
