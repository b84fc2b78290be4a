// Launches a contraction for Halide's host code: any repacking, the kernel, and the pass that adds its splits.
#include "runtime/contraction/choose.h"
#include "runtime/contraction/cost_model.h"
#include "runtime/contraction/repack.h"
#include "runtime/contraction/tensor_maps.h"

#include <algorithm>
#include <utility>

namespace sylvite::runtime {
namespace {

constexpr int band_rows = 2048; // About the side of the square that one wave of tiles covers.

class Launcher {
public:
    Launcher(Call &call, const abi::KernelTable &table, const abi::ContractionRequest &request, const Problem &problem)
        : call_(call), table_(table), traits_(table.contraction), request_(request), problem_(problem),
          plan_(choose_plan(call, table, problem)), cover_(problem, traits_, plan_) {}

    void launch(const void *arguments) {
        const abi::ContractionTiling &tiling = plan_.tiling();
        if (cover_.cluster_tiles > INT32_MAX / 16)
            fail(SYLVITE_UNSUPPORTED, "the output has ", cover_.cluster_tiles, " tiles, but the limit is ",
                 INT32_MAX / 16);
        call_.load(*plan_.kernel);
        abi::ContractionParams params = describe_output();
        describe_operands(params);
        if (tiling.uses_tma()) make_tensor_maps(params);

        const int blocks = plan_.cluster_blocks();
        const long long clusters = plan_.is_persistent()
                                       ? std::min(cover_.cluster_tiles, resident_clusters(call_.device(), blocks, 1))
                                       : cover_.cluster_tiles;
        LaunchShape shape{{clusters * blocks, plan_.global_splits, plan_.cluster_splits},
                          {plan_.kernel->threads, 1, 1},
                          {blocks, 1, plan_.cluster_splits},
                          plan_.kernel->shared_bytes};
        if (plan_.global_splits > 1) {
            const size_t tile_bytes = sizeof(float) * tiling.tile_m * tiling.tile_n;
            params.partials = static_cast<long long>(call_.scratch(tile_bytes * shape.grid[0] * shape.grid[1]));
            params.pass = abi::Pass::write_partials;
            params.maximum = 0;
            call_.launch(*plan_.kernel, shape, &params, arguments);
            params.pass = abi::Pass::add_partials;
            params.maximum = request_.maximum;
            shape = {{shape.grid[0], 1, blocks_to_add_partials(shape.grid[0])},
                     {abi::partial_pass_threads, 1, 1},
                     {1, 1, 1},
                     tiling.term_bytes};
        }
        if (request_.maximum != 0) call_.fill_word(request_.maximum, request_.maximum_initial_bits);
        call_.launch(*plan_.kernel, shape, &params, arguments);
    }

private:
    /// Enough that a thread has one run of four outputs, if the GPU has room.
    [[nodiscard]] long long blocks_to_add_partials(long long tiles) const {
        constexpr long long outputs_per_block = 4LL * abi::partial_pass_threads;
        const long long outputs = std::min<long long>(plan_.tiling().tile_m, problem_.m) * plan_.width / traits_.sums;
        return std::clamp(4LL * call_.device().multiprocessors / tiles, 1LL, divide_up(outputs, outputs_per_block));
    }

    [[nodiscard]] abi::ContractionParams describe_output() const {
        const abi::ContractionTiling &tiling = plan_.tiling();
        abi::ContractionParams p{};
        p.out = request_.out;
        p.tile_width = plan_.width / traits_.sums;
        const bool cuts_boxes = tiling.persistent && p.tile_width % tiling.chunk_n != 0 && p.tile_width < problem_.n;
        // TMA writes whole groups of 16 bytes, even at a row's end.
        const bool suits_tma =
            tiling.persistent && problem_.n * traits_.out_bytes % 16 == 0 && (!cuts_boxes || tiling.has_window);
        p.store = !problem_.out_is_aligned ? abi::Store::by_element
                  : suits_tma              ? abi::Store::by_tma
                                           : abi::Store::by_vector;
        p.uses_window = cuts_boxes && p.store == abi::Store::by_tma;
        const StageRing ring(problem_, plan_);
        std::tie(p.stage_count, p.stage_pitch, p.stage_row_bytes) = std::tuple(ring.count, ring.pitch, ring.row_bytes);
        p.m = static_cast<int>(problem_.m);
        p.n = static_cast<int>(problem_.n);
        p.k = static_cast<int>(problem_.k);
        for (int d = 0; d < abi::max_batch_dims; d++) p.batch[d] = static_cast<int>(request_.batch[d]);
        p.clusters_m = static_cast<int>(cover_.clusters_m);
        p.clusters_n = static_cast<int>(cover_.clusters_n);
        p.cluster_tiles = static_cast<int>(cover_.cluster_tiles);
        const int band = std::clamp(band_rows / (tiling.tile_m * tiling.cluster_m), 1, p.clusters_m);
        p.per_batch = abi::Divisor::of(p.clusters_m * p.clusters_n);
        p.per_band = abi::Divisor::of(band * p.clusters_n);
        p.band = abi::Divisor::of(band);
        p.last_band = abi::Divisor::of(std::max(p.clusters_m % band, 1));
        p.cluster_splits = plan_.cluster_splits;
        p.global_splits = plan_.global_splits;
        p.steps_per_split = static_cast<int>(cover_.steps_per_split);
        p.maximum = request_.maximum;
        return p;
    }

    void describe_operands(abi::ContractionParams &p) {
        const auto form = [](int bytes, Layout layout, bool repacked, long long format) {
            return static_cast<int>(bytes == 1 ? format : layout == Layout::transposed && !repacked ? 1 : 0);
        };
        const bool repacks_a = plan_.repacks_a(problem_), repacks_b = plan_.repacks_b(problem_);
        Repacker repacker(call_, request_);
        p.a.view[0] = repacks_a ? repacker.add(request_.a, p.m, traits_.a_bytes, true) : request_.a;
        for (int i = 0; i < traits_.sums; i++)
            p.b.view[i] =
                repacks_b ? repacker.add(request_.b[i], p.n, traits_.b_bytes, traits_.sums == 1) : request_.b[i];
        repacker.launch(table_);
        p.a.form = form(traits_.a_bytes, problem_.a, repacks_a, request_.a_format);
        p.b.form = form(traits_.b_bytes, problem_.b, repacks_b, request_.b_format);
        for (const auto &[operand, readers] :
             {std::pair(&p.a, cover_.clusters_n), std::pair(&p.b, cover_.clusters_m)}) {
            // What is read all at once comes from DRAM, and should push nothing else out of L2.
            const bool read_once = readers <= (operand == &p.b ? 2 : 1) && problem_.batches == 1;
            operand->policy = read_once ? abi::CachePolicy::evict_first : abi::CachePolicy::normal;
            operand->prefetch_steps = !read_once ? 0 : plan_.width <= 48 ? 6 : 4;
        }
    }

    void make_tensor_maps(abi::ContractionParams &params) {
        const abi::MapSetOf<abi::MapFields> fields = describe_maps(params, traits_, plan_);
        if (!plan_.tiling().device_maps) {
            if (!call_.is_dry_run()) encode_maps(fields, params);
            return;
        }
        const abi::KernelRecord &kernel = *candidates(table_, abi::Role::build_maps, call_.device())[0];
        const long long sets = problem_.has_pointers ? request_.batch[0] : 1;
        params.device_maps = static_cast<long long>(call_.scratch(sets * sizeof(abi::MapSet)));
        const abi::BuildMapsParams build{fields, params.device_maps};
        call_.launch(kernel, {{sets, 1, 1}, {kernel.threads, 1, 1}}, &build, nullptr);
    }

    Call &call_;
    const abi::KernelTable &table_;
    const abi::ContractionTraits &traits_;
    const abi::ContractionRequest &request_;
    const Problem &problem_;
    const Plan plan_;
    const Coverage cover_;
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
        Problem problem = normalise(request, table->contraction);
        problem.batch_invariant = call.is_batch_invariant();
        if (problem.m > 0 && problem.n > 0 && problem.batches > 0) {
            Launcher(call, *table, request, problem).launch(arguments);
        } else if (request.maximum != 0) {
            call.fill_word(request.maximum, request.maximum_initial_bits);
        }
    });
}

} // namespace sylvite::runtime
