#include "backend/routes/rows/static_shapes.h"

#include "planning/families.h"
#include "planning/row_plans.h"

namespace sylvite::backend {
namespace {

/// With the first line at an aligned address. Nothing, unless every size and stride is a constant.
std::optional<abi::RowRequest> as_static_request(const abi::RowRequestOf<Expr> &request, const Arguments &arguments) {
    constexpr long long aligned_address = 256;
    abi::RowRequest fixed{};
    bool is_static = true;
    const auto fix = [&](long long &word, const Expr &value) {
        const std::optional<int64_t> constant = value.defined() ? arguments.as_constant(value) : 0;
        is_static &= constant.has_value();
        word = constant.value_or(0);
    };
    fix(fixed.columns, request.columns);
    fix(fixed.column_stride, request.column_stride);
    for (int d = 0; d < abi::max_row_dims; d++) {
        fix(fixed.rows[d], request.rows[d]);
        fix(fixed.row_stride[d], request.row_stride[d]);
        is_static &= fixed.rows[d] > 0;
    }
    fixed.first_data = request.first_data.defined() ? aligned_address : 0;
    return is_static ? std::optional(fixed) : std::nullopt;
}

} // namespace

void fix_plan(abi::KernelRecord &kernel, const abi::RowTraits &traits, const abi::RowRequestOf<Expr> &request,
              const Arguments &arguments) {
    abi::RowLayout &layout = kernel.rows;
    layout.fixed_threads = layout.fixed_splits = 0;
    std::optional<abi::RowRequest> fixed = as_static_request(request, arguments);
    if (!fixed || (layout.walk != abi::Walk::held && layout.walk != abi::Walk::streamed)) return;
    fixed->alignment = static_cast<long long>(layout.alignment);
    const sylvite_device device = planning::typical_device(90); // Only the speed of few rows depends on which.
    const std::optional<planning::RowPlan> plan =
        planning::best_row_plan(kernel, traits, planning::describe_rows(*fixed, traits), device);
    if (!plan) return;
    layout.fixed_threads = plan->threads;
    layout.fixed_splits = static_cast<int>(plan->splits);
}

std::string print_static_launch(Code &code, const RowChain &chain, const abi::RowTraits &traits,
                                const abi::RowLayout &layout, const Arguments &arguments, const std::string &body) {
    std::vector<std::string> facts;
    const auto assign = [&](const std::string &field, const Expr &size) {
        const std::optional<int64_t> constant = arguments.as_constant(max(size, 0));
        if (constant) facts.push_back(concat("p.", field, " = ", *constant, ";"));
        return constant;
    };
    const auto assume = [&](const std::string &condition) { facts.push_back("__builtin_assume(" + condition + ");"); };

    const std::optional<int64_t> columns = assign("columns", chain.columns);
    Expr rows = make_one(Int(64));
    for (size_t d = 0; d < abi::max_row_dims; d++) {
        const Expr extent = d < chain.rows.size() ? chain.rows[d] : 1;
        assign(concat("rows[", d, "]"), extent);
        rows *= extent;
    }
    const std::optional<int64_t> row_count = assign("row_count", rows);
    if (layout.fixed_threads > 0) {
        assume(concat("blockDim.x == ", layout.fixed_threads));
        assume(concat("threadIdx.x < ", layout.fixed_threads));
        if (row_count && *row_count <= abi::most_groups_in_layer) assume("blockIdx.z == 0");
        if (columns.value_or(0) % traits.vector_size != 0) facts.emplace_back("p.has_ends = 1;");
    }
    if (layout.fixed_splits == 1) {
        assume("blockIdx.x == 0");
        facts.emplace_back(concat("p.splits = 1, p.level = -1, p.first_group = 0, p.split_columns = ", INT32_MAX, ";"));
    }

    if (facts.empty()) return body;
    code.open("INLINE void run_static(RowParams p, const Arguments &args)");
    for (const std::string &fact : facts) code.line(fact);
    code.line(body, "(p, args);");
    code.close("\n");
    return "run_static";
}

} // namespace sylvite::backend
