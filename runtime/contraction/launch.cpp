// Launches a contraction for Halide's host code: for each piece, any packing and grouping, the kernel, the pass that
// adds its splits, and the pass that finishes its folds.
#include "planning/cost_model.h"
#include "runtime/contraction/choose.h"
#include "runtime/contraction/folds.h"
#include "runtime/contraction/repack.h"
#include "runtime/contraction/tensor_maps.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <optional>
#include <utility>

namespace sylvite::runtime {
namespace {

/// Blocks that start while the previous kernel ends crowd onto the first multiprocessors that it leaves, and stay
/// there. If each could have its own, and they last long enough for that to matter, they ask for too much memory to
/// share one.
int shared_bytes_for(const Plan &plan, long long tile_blocks, const sylvite_device &device) {
    constexpr double least_microseconds = 20;
    const bool fits_apart = plan.cluster_blocks() * plan.cluster_splits <= 2 && // Larger clusters leave some unused.
                            tile_blocks * plan.global_splits * plan.cluster_splits <= device.multiprocessors;
    if (!may_share_a_multiprocessor(*plan.kernel) || !fits_apart || plan.microseconds < least_microseconds)
        return plan.kernel->shared_bytes;
    return std::max(plan.kernel->shared_bytes, bytes_to_be_alone(device));
}

using planning::Coverage;
using planning::Plan;
using planning::Problem;

class Launcher {
public:
    Launcher(Call &call, const abi::KernelTable &table, const abi::ContractionRequest &request, const Problem &problem)
        : call_(call), table_(table), traits_(table.contraction), request_(request), problem_(problem),
          plan_(choose_plan(call, table, problem)), cover_(problem, traits_, plan_), all_(Piece::whole(request)),
          a_(request, traits_, Piece::m, plan_.repacks_a(problem)),
          b_(request, traits_, Piece::n, plan_.repacks_b(problem)),
          folds_(call, table, divide_up(problem.n, fold_run_columns()), !plan_.tiling().folds_whole_tiles()) {}

    void launch(const void *arguments) {
        const long long tiles =
            traits_.is_grouped ? problem_.m * cover_.clusters_n * problem_.batches : cover_.cluster_tiles;
        if (tiles > INT32_MAX / 16)
            fail(SYLVITE_UNSUPPORTED, "the output ", traits_.is_grouped ? "may have " : "has ", tiles,
                 " tiles, but the limit is ", INT32_MAX / 16);
        if (problem_.k > INT32_MAX)
            fail(SYLVITE_UNSUPPORTED, "the sum takes ", problem_.k, " products on the tensor cores, but the limit is ",
                 INT32_MAX);
        call_.load(*plan_.kernel);
        const Piece largest = allocate();
        Piece piece = largest;
        do {
            launch_piece(piece, arguments);
            if (piece.first[Piece::n] + piece.extent[Piece::n] == problem_.n) folds_.finish(piece, arguments);
        } while (piece.advance(largest, all_, traits_.row_folds > 0 ? Piece::n : Piece::m));
    }

private:
    [[nodiscard]] int fold_run_columns() const {
        return plan_.tiling().folds_whole_tiles() ? tile_size().n : abi::fold_run_columns;
    }
    [[nodiscard]] int cluster_rows() const { return plan_.tile_m() * plan_.cluster_m; }
    [[nodiscard]] int cluster_columns() const { return tile_size().n * plan_.cluster_n; }
    [[nodiscard]] abi::TileSize tile_size() const { return {plan_.tile_m(), plan_.tile_n() / traits_.products}; }

    /// Takes the scratch memory that the pieces use in turn, and gives the first of them.
    Piece allocate() {
        const abi::ContractionTiling &tiling = plan_.tiling();
        ScratchNeed maps{tiling.device_maps ? static_cast<long long>(sizeof(abi::MapSet)) : 0};
        maps.grows_along[Piece::batch] = problem_.has_pointers;
        const bool is_computed = problem_.a == planning::Layout::computed || problem_.b == planning::Layout::computed;
        Piece largest = first_piece(all_, {a_.need(), b_.need(), maps}, cluster_rows(), cluster_columns(),
                                    is_computed ? most_packed_bytes : most_scratch_block_bytes);
        largest = first_piece(largest, {folds_.need()}, cluster_rows(), cluster_columns(), most_fold_bytes);
        if (is_computed) fill_waves(largest);
        folds_.allocate(largest);
        a_.allocate(call_, largest);
        b_.allocate(call_, largest);
        if (tiling.device_maps)
            device_maps_ = static_cast<long long>(call_.scratch(static_cast<size_t>(maps.bytes_for(largest))));
        if (traits_.is_grouped) {
            const long long rows = largest.extent[Piece::m], list_bytes = 4 * (rows + 2);
            row_tiles_ = static_cast<long long>(call_.scratch(list_bytes + 4 * divide_up(rows, 32)));
            group_starts_ = row_tiles_ + list_bytes;
        }
        if (plan_.global_splits > 1) {
            const long long tiles = coverage_of(largest).cluster_tiles * plan_.cluster_blocks() * plan_.global_splits;
            partials_ = static_cast<long long>(call_.scratch(sizeof(float) * tiling.tile_m * tiling.tile_n * tiles));
        }
        return largest;
    }

    /// Narrows a piece that cuts n to the width that takes the fewest waves in all.
    void fill_waves(Piece &piece) const {
        if (piece.extent[Piece::n] == problem_.n) return;
        const Coverage cover = coverage_of(piece);
        const long long room = planning::resident_clusters(
            call_.device(), plan_.cluster_blocks() * plan_.cluster_splits, plan_.kernel->blocks_per_sm);
        const auto waves = [&](long long across) {
            const auto of_piece = [&](long long columns) {
                return divide_up(columns * cover.cluster_tiles / cover.clusters_n, room);
            };
            return cover_.clusters_n / across * of_piece(across) + of_piece(cover_.clusters_n % across);
        };
        long long best = cover.clusters_n;
        for (long long across = best; across > cover.clusters_n / 2; across--)
            if (waves(across) < waves(best)) best = across;
        piece.extent[Piece::n] = best * cluster_columns();
    }

    [[nodiscard]] Coverage coverage_of(const Piece &piece) const {
        Problem part = problem_;
        part.m = piece.extent[Piece::m];
        part.n = piece.extent[Piece::n];
        part.batches = piece.batches();
        return {part, traits_, plan_};
    }

    void launch_piece(const Piece &piece, const void *arguments) {
        abi::ContractionParams params{};
        describe_output(params.out);
        params.out.folds = folds_.describe(piece);
        params.scheduler = describe_tiles(piece);
        params.cluster = {std::countr_zero(static_cast<unsigned>(plan_.cluster_m)),
                          std::countr_zero(static_cast<unsigned>(plan_.cluster_n)), plan_.cluster_splits};
        const int blocks = plan_.cluster_blocks();
        long long clusters = params.scheduler.cluster_tiles;
        if (traits_.is_grouped) clusters = piece.extent[Piece::m] * params.scheduler.clusters_n * piece.batches();
        if (plan_.is_persistent() || traits_.is_grouped)
            clusters =
                std::min(clusters, planning::resident_clusters(call_.device(), blocks, plan_.kernel->blocks_per_sm));
        if (plan_.tiling().is_direct())
            clusters = std::min(divide_up(clusters, plan_.kernel->threads / 32),
                                planning::resident_clusters(call_.device(), 1, plan_.kernel->blocks_per_sm));
        params.stages = stages_of(problem_, traits_, plan_);
        params.k = static_cast<int>(plan_.tiling().is_streamed() ? request_.k : problem_.k);
        params.split = {abi::Pass::whole, plan_.global_splits, partials_};
        RepackJobs copies(abi::Role::repack), formulas(abi::Role::pack);
        const Piece in_a = a_.describe(piece, all_, params.a, copies, formulas);
        const Piece in_b = b_.describe(piece, all_, params.b, copies, formulas);
        copies.launch(call_, table_, nullptr);
        formulas.launch(call_, table_, arguments);
        if (params.scheduler.groups.group_starts != 0) mark_groups(params.scheduler.groups, arguments);
        describe_reads(params);
        if (plan_.tiling().uses_tma())
            make_tensor_maps(
                describe_maps(params, {in_a, in_b, all_, lines_of(Piece::m), lines_of(Piece::n)}, traits_, plan_),
                piece, params);

        LaunchShape shape{{clusters * blocks, plan_.global_splits, plan_.cluster_splits},
                          {plan_.kernel->threads, 1, 1},
                          {blocks, 1, plan_.cluster_splits},
                          shared_bytes_for(plan_, 1LL * clusters * blocks, call_.device())};
        if (plan_.global_splits > 1) {
            params.split.pass = abi::Pass::write_partials;
            call_.launch(*plan_.kernel, shape, &params, arguments);
            params.split.pass = abi::Pass::add_partials;
            shape = {{shape.grid[0], 1, blocks_to_add_partials(shape.grid[0])},
                     {abi::partial_pass_threads, 1, 1},
                     {1, 1, 1},
                     plan_.tiling().broadcast_bytes};
        }
        // Only now, so that a failure to load a helper or to make a map leaves it unwritten.
        if (request_.maximum != 0 && piece.first == all_.first)
            call_.fill_word(request_.maximum, static_cast<unsigned>(request_.maximum_initial_bits));
        params.out.maximum = request_.maximum;
        call_.launch(*plan_.kernel, shape, &params, arguments);
    }

    /// A matrix, or a copy, is one line.
    [[nodiscard]] std::optional<LinesOfK> lines_of(Piece::Axis rows) const {
        const bool is_a = rows == Piece::m;
        if (!(is_a ? plan_.tiling().a_has_lines : plan_.tiling().b_has_lines)) return std::nullopt;
        const abi::Reads &reads = is_a ? request_.a_reads : request_.b_reads;
        return (is_a ? plan_.reads_lines_of_a(problem_) : plan_.reads_lines_of_b(problem_))
                   ? LinesOfK{reads.line_length, reads.line_stride}
                   : LinesOfK{problem_.k};
    }

    void mark_groups(const abi::FindGroupsParams &params, const void *arguments) {
        const abi::KernelRecord &kernel = *candidates(table_, abi::Role::mark_groups, call_.device())[0];
        const long long blocks = divide_up(params.end_m - params.first_m, kernel.threads);
        call_.launch(kernel, {{blocks, 1, 1}, {kernel.threads, 1, 1}}, &params, arguments);
    }

    /// Enough that a thread has one run of four outputs, if the GPU has room.
    [[nodiscard]] long long blocks_to_add_partials(long long tiles) const {
        constexpr long long outputs_per_block = 4LL * abi::partial_pass_threads;
        const long long outputs = std::min<long long>(plan_.tile_m(), problem_.m) * tile_size().n;
        return std::clamp(4LL * call_.device().multiprocessors / tiles, 1LL, divide_up(outputs, outputs_per_block));
    }

    void describe_output(abi::OutputParams &out) const {
        const abi::ContractionTiling &tiling = plan_.tiling();
        out.matrix = request_.out;
        out.m = static_cast<int>(problem_.m);
        out.n = static_cast<int>(problem_.n);
        out.tile = tile_size();
        const bool cuts_boxes = tiling.persistent && out.tile.n % tiling.chunk_n != 0 && out.tile.n < problem_.n;
        // TMA writes whole groups of 16 bytes, even at a row's end.
        const bool suits_tma = tiling.persistent && traits_.has_output && request_.scatter == 0 &&
                               problem_.n * traits_.out_bytes % 16 == 0 && (!cuts_boxes || tiling.has_window);
        out.store = suits_tma ? abi::Store::by_tma : abi::Store::by_vector;
        if (!problem_.out_is_aligned) out.store = abi::Store::by_element;
        out.uses_window = cuts_boxes && out.store == abi::Store::by_tma;
    }

    [[nodiscard]] abi::SchedulerParams describe_tiles(const Piece &piece) const {
        abi::SchedulerParams p = dense_tiles(coverage_of(piece), traits_, plan_);
        const auto first_m = static_cast<int>(piece.first[Piece::m]), rows = static_cast<int>(piece.extent[Piece::m]);
        p.groups = {row_tiles_, first_m, first_m + rows, cluster_rows(),
                    rows > abi::few_grouped_rows ? group_starts_ : 0};
        p.first_cluster_m = static_cast<int>(piece.first[Piece::m] / cluster_rows());
        p.first_cluster_n = static_cast<int>(piece.first[Piece::n] / cluster_columns());
        for (size_t d = 0; d < abi::max_batch_dims; d++) {
            p.first_batch[d] = static_cast<int>(piece.first[Piece::batch + d]);
            p.batch[d] = static_cast<int>(piece.extent[Piece::batch + d]);
        }
        return p;
    }

    void describe_reads(abi::ContractionParams &p) const {
        p.a.rows = p.out.m;
        p.b.rows = p.out.n;
        p.a.format = plan_.transposes_a(problem_) ? 1 : 0;
        p.b.format = plan_.transposes_b(problem_) ? 1 : 0;
        if (traits_.a_bytes == 1) p.a.format = static_cast<int>(request_.a_format);
        if (traits_.b_bytes == 1) p.b.format = static_cast<int>(request_.b_format);
        // Tiles of one group drift apart, so few groups may have more than one.
        const double most_readers_of_b = traits_.is_grouped ? 1.2 * planning::likely_groups(problem_, traits_) : 2;
        for (const auto &[operand, has_few_readers] :
             {std::pair(&p.a, cover_.clusters_n <= 1),
              std::pair(&p.b, static_cast<double>(cover_.clusters_m) <= most_readers_of_b)}) {
            // What is read all at once comes from DRAM, and should push nothing else out of L2.
            const bool read_once = has_few_readers && problem_.batches == 1;
            operand->policy = read_once ? abi::CachePolicy::evict_first : abi::CachePolicy::normal;
            operand->prefetch_steps = !read_once ? 0 : plan_.tile_n() <= 48 ? 6 : 4;
        }
    }

    void make_tensor_maps(const abi::MapSetOf<abi::MapFields> &fields, const Piece &piece,
                          abi::ContractionParams &params) {
        if (!plan_.tiling().device_maps) {
            if (!call_.is_dry_run()) encode_maps(fields, call_.device(), params);
            return;
        }
        // The kernel finds a set by its batch in the whole, and the sets are built for this piece's alone.
        const long long first = problem_.has_pointers ? piece.first[Piece::batch] : 0;
        const long long sets = problem_.has_pointers ? piece.extent[Piece::batch] : 1;
        const long long stride = problem_.has_pointers ? sizeof(abi::MapSet) : 0;
        const auto maps_at = [&](size_t offset) {
            return abi::DeviceMaps{device_maps_ - first * stride + static_cast<long long>(offset), stride};
        };
        params.a.device_maps = maps_at(offsetof(abi::MapSet, a));
        params.b.device_maps = maps_at(offsetof(abi::MapSet, b));
        params.out.device_maps = maps_at(offsetof(abi::MapSet, out));
        const abi::BuildMapsParams build{fields, device_maps_, first};
        const abi::KernelRecord &kernel = *candidates(table_, abi::Role::build_maps, call_.device())[0];
        call_.launch(kernel, {{sets, 1, 1}, {kernel.threads, 1, 1}}, &build, nullptr);
    }

    Call &call_;
    const abi::KernelTable &table_;
    const abi::ContractionTraits &traits_;
    const abi::ContractionRequest &request_;
    const Problem &problem_;
    const Plan plan_;
    const Coverage cover_;
    const Piece all_;
    OperandSource a_, b_;
    RowFolds folds_;
    long long device_maps_ = 0, partials_ = 0, row_tiles_ = 0, group_starts_ = 0;
};

} // namespace

extern "C" int sylvite_launch_contraction(void *user_context, const abi::KernelTable *table,
                                          const abi::ContractionRequest *given, const void *arguments) {
    return Call::callback(user_context, [&](Call &call) {
        abi::ContractionRequest request = *given;
        // Those matrices are aligned, by the API's rule. Empty ones have only a placeholder for their array.
        for (abi::Matrix *matrix : {&request.a, &request.b[0], &request.out})
            if (call.takes_pointers && (request.k > 0 || matrix == &request.out))
                matrix->pointers = std::exchange(matrix->data, 16);
        Problem problem = planning::normalise(request, table->contraction);
        problem.batch_invariant = call.is_batch_invariant();
        const bool has_rows = problem.m > 0 && problem.batches > 0;
        if (has_rows && problem.n > 0) return Launcher(call, *table, request, problem).launch(arguments);
        if (request.maximum != 0) call.fill_word(request.maximum, static_cast<unsigned>(request.maximum_initial_bits));
        if (has_rows) RowFolds(call, *table, 0, false).finish(Piece::whole(request), arguments);
    });
}

} // namespace sylvite::runtime
