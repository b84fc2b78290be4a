// Row kernels. Only the clusters differ among the GPU families.
#include "abi/row_params.h"

#include <sylvite/hand_schedules.h>

namespace sylvite {
namespace {

using abi::most_row_splits;

std::vector<Halide::Expr> or_always(const std::vector<Halide::Expr> &cases) {
    return cases.empty() ? std::vector{Halide::Expr(Halide::cast<bool>(1))} : cases;
}

} // namespace

void schedule_rows(Schedule schedule, const std::vector<Halide::Func> &outputs, const std::vector<Halide::Expr> &cases,
                   Rows rows) {
    const auto variant = [&](Sm family) { return schedule.on(family).row_kernel(outputs).if_legal(); };
    for (const Halide::Expr &condition : or_always(cases)) {
        variant(Sm::Hopper).when(condition).aligned().vectors(4).per_block();
        variant(Sm::Hopper).when(condition).aligned().vectors(8).per_cluster(8);
        variant(Sm::Hopper).when(condition).peeled().vectors(8).per_cluster(8);
        variant(Sm::Hopper).when(condition).peeled().vectors(4).per_warp();
    }
    if (!cases.empty()) variant(Sm::Hopper).aligned().vectors(4).per_cluster(8);
    variant(Sm::Ampere).aligned().vectors(4).per_block();
    for (const Sm family : {Sm::Hopper, Sm::Ampere}) {
        variant(family).vectors(2).split(most_row_splits);
        if (rows != Rows::AnyStride) continue;
        variant(family).vectors(2).across_rows(most_row_splits);
        variant(family).vectors(4).in_strips(most_row_splits);
    }
}

void schedule_row_totals(Schedule schedule, const std::vector<Halide::Func> &outputs,
                         const std::vector<Halide::Expr> &cases, Rows rows) {
    const auto variant = [&] { return schedule.on(Sm::Ampere).row_kernel(outputs).vectors(4); };
    for (const Halide::Expr &condition : cases) variant().when(condition).peeled().split(most_row_splits);
    variant().peeled().split(most_row_splits);
    variant().vectors(1).split(most_row_splits);
    if (rows != Rows::AnyStride) return;
    variant().across_rows(most_row_splits);
    variant().in_strips(most_row_splits).if_legal();
}

void schedule_blocks(Schedule schedule, const std::vector<Halide::Func> &outputs,
                     const std::vector<Halide::Expr> &cases) {
    const auto variant = [&] { return schedule.on(Sm::Ampere).row_kernel(outputs).vectors(4).per_block(); };
    for (const Halide::Expr &condition : or_always(cases)) variant().when(condition).aligned();
    if (!cases.empty()) {
        variant().aligned();
        variant().when(cases[0]);
    }
    variant();
}

} // namespace sylvite
