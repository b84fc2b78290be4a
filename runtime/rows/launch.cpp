// Launches a row kernel for Halide's host code: once, or once for each pass if many blocks share a row.
#include "runtime/rows/choose.h"

namespace sylvite::runtime {
namespace {

// How much to prefetch, as measured on an H200. A kernel that only reads loses by reading ahead.
constexpr long long early_bytes = 2 << 20, bytes_ahead = 4 << 20;

void launch_rows(Call &call, const abi::KernelTable &table, const abi::RowRequest &request, const void *arguments) {
    const abi::RowTraits &traits = table.rows;
    const RowProblem problem = describe_rows(request, traits);
    if (problem.rows <= 0) return;
    const RowPlan plan = choose_row_plan(call, table, problem);
    const abi::Walk walk = plan.kernel->rows.walk;

    abi::RowParams params{};
    params.columns = static_cast<int>(problem.columns);
    for (int d = 0; d < abi::max_row_dims; d++) params.rows[d] = static_cast<int>(request.rows[d]);
    params.row_count = problem.rows;
    params.splits = params.parts = static_cast<int>(plan.splits);
    params.split_columns = static_cast<int>(plan.split_columns);
    params.has_ends = problem.has_ends ? 1 : 0;
    params.level = -1;
    const auto rows_in = [&](long long bytes) {
        return static_cast<int>(divide_up(bytes, std::max(problem.columns * traits.first_bytes, 1LL)));
    };
    params.rows_ahead = walk == abi::Walk::held && traits.writes_elements ? rows_in(bytes_ahead) : 0;
    params.early_rows = rows_in(early_bytes);
    params.groups = static_cast<unsigned>(plan.groups);
    const long long layers = divide_up(plan.groups, 65535);
    LaunchShape shape{{plan.splits, divide_up(plan.groups, layers), layers}, {plan.threads, plan.rows_per_block, 1}};

    const bool shares_rows = plan.splits > 1 && traits.levels > 0 && walk != abi::Walk::tiles;
    if (shares_rows && walk == abi::Walk::held) shape.cluster[0] = params.splits;
    if (shares_rows && walk != abi::Walk::held) {
        const long long rows_per_group = walk == abi::Walk::across ? 32 * traits.vector_size : 1;
        params.partials = static_cast<long long>(
            call.scratch(sizeof(float) * plan.groups * rows_per_group * traits.reductions * plan.splits));
        for (params.level = 0; params.level < traits.levels; params.level++)
            call.launch(*plan.kernel, shape, &params, arguments);
        if (!traits.writes_elements) shape.grid[0] = params.splits = 1;
    }
    call.launch(*plan.kernel, shape, &params, arguments);
}

} // namespace

extern "C" int sylvite_launch_rows(void *user_context, const abi::KernelTable *table, const abi::RowRequest *request,
                                   const void *arguments) {
    return Call::callback(user_context, [&](Call &call) { launch_rows(call, *table, *request, arguments); });
}

} // namespace sylvite::runtime
