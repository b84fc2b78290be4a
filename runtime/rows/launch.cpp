// Launches a row kernel for Halide's host code: once, or once for each pass if many blocks share a row.
#include "runtime/rows/choose.h"

#include <algorithm>
#include <bit>

namespace sylvite::runtime {
namespace {

// How much to prefetch, as measured on an H200. A kernel that only reads loses by reading ahead.
constexpr long long early_bytes = 2 << 20, bytes_ahead = 4 << 20;

/// Blocks that share a row meet in scratch memory, which one run of groups uses after another.
void launch_passes(Call &call, const abi::RowTraits &traits, const RowPlan &plan, abi::RowParams params,
                   const void *arguments) {
    const abi::RowLayout &layout = plan.kernel->rows;
    const long long strips = layout.walk == abi::Walk::strips ? plan.rows_per_block : 32;
    const long long rows_per_group = layout.lies_across_rows() ? strips * traits.vector_size : plan.rows_per_block;
    // A transposed row's one thread would take too long over many totals, so the last launch gives it more.
    const auto last_lanes =
        layout.walk == abi::Walk::transposed ? std::bit_floor(std::clamp<unsigned>(plan.splits / 2, 1, 32)) : 1;
    const long long group_bytes =
        static_cast<long long>(sizeof(float)) * rows_per_group * traits.reductions * plan.splits;
    const long long at_once = std::clamp(most_scratch_block_bytes / group_bytes, 1LL,
                                         std::min(plan.groups, abi::most_groups_in_layer / last_lanes));
    const auto partials = static_cast<long long>(call.scratch(at_once * group_bytes));
    for (long long first = 0; first < plan.groups; first += at_once) {
        LaunchShape shape{{plan.splits, std::min(at_once, plan.groups - first), 1}, plan.block()};
        shape.shared_bytes = plan.shared_bytes;
        params.first_group = static_cast<unsigned>(first);
        params.partials = partials - first * group_bytes;
        params.splits = params.parts;
        for (params.level = 0; params.level < traits.levels; params.level++)
            call.launch(*plan.kernel, shape, &params, arguments);
        if (!traits.writes_elements) shape.grid[0] = params.splits = 1;
        shape.block[0] *= static_cast<int>(last_lanes);
        shape.block[1] /= static_cast<int>(last_lanes);
        shape.grid[1] *= last_lanes;
        params.first_group *= last_lanes;
        call.launch(*plan.kernel, shape, &params, arguments);
    }
}

void launch_rows(Call &call, const abi::KernelTable &table, const abi::RowRequest &request, const void *arguments) {
    const abi::RowTraits &traits = table.rows;
    const RowProblem problem = planning::describe_rows(request, traits);
    if (problem.rows <= 0) return;
    const RowPlan plan = choose_row_plan(call, table, problem);
    const abi::Walk walk = plan.kernel->rows.walk;
    if (plan.groups > INT32_MAX)
        fail(SYLVITE_UNSUPPORTED, "`", table.func, "` has ", problem.rows, " rows, in ", plan.groups,
             " groups, but the limit is ", INT32_MAX, " groups");

    abi::RowParams params{};
    params.columns = static_cast<int>(problem.columns);
    for (int d = 0; d < abi::max_row_dims; d++) params.rows[d] = static_cast<int>(request.rows[d]);
    params.row_count = problem.rows;
    params.splits = params.parts = static_cast<int>(plan.splits);
    params.split_columns = static_cast<int>(plan.split_columns);
    params.has_ends = problem.has_ends ? 1 : 0;
    params.level = -1;
    params.column_threads = plan.threads;
    const auto rows_in = [&](long long bytes) {
        return static_cast<int>(planning::divide_up(bytes, std::max(problem.columns * traits.first_bytes, 1LL)));
    };
    params.rows_ahead = walk == abi::Walk::held && traits.writes_elements ? rows_in(bytes_ahead) : 0;
    // All the blocks of one long row would prefetch, far past the limit, and a kernel that only reads gains nothing.
    const bool is_long_total = !traits.writes_elements && problem.columns * traits.first_bytes > early_bytes;
    params.early_rows = is_long_total ? 0 : rows_in(early_bytes);
    params.groups = static_cast<unsigned>(plan.groups);

    const bool shares_rows = plan.splits > 1 && traits.levels > 0 && walk != abi::Walk::tiles;
    if (shares_rows && walk != abi::Walk::held) return launch_passes(call, traits, plan, params, arguments);
    const long long layers = planning::divide_up(plan.groups, abi::most_groups_in_layer);
    const LaunchShape shape{{plan.splits, planning::divide_up(plan.groups, layers), layers},
                            plan.block(),
                            {plan.cluster_blocks(traits), 1, 1},
                            plan.shared_bytes};
    call.launch(*plan.kernel, shape, &params, arguments);
}

} // namespace

extern "C" int sylvite_launch_rows(void *user_context, const abi::KernelTable *table, const abi::RowRequest *request,
                                   const void *arguments) {
    return Call::callback(user_context, [&](Call &call) { launch_rows(call, *table, *request, arguments); });
}

} // namespace sylvite::runtime
