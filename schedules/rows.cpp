// Row kernels. Only the clusters differ among the GPU families.
#include <sylvite/hand_schedules.h>

namespace sylvite {
namespace {

constexpr int most_splits = 1024;

} // namespace

void schedule_rows(Schedule schedule, const std::vector<Halide::Func> &outputs, Rows rows) {
    const auto variant = [&](Sm family) { return schedule.on(family).row_kernel(outputs).if_legal(); };
    variant(Sm::Hopper).aligned().vectors(4).per_cluster(8);
    variant(Sm::Hopper).aligned().vectors(8).per_cluster(8);
    variant(Sm::Ampere).aligned().vectors(4).per_block();
    for (const Sm family : {Sm::Hopper, Sm::Ampere}) {
        variant(family).vectors(2).split(most_splits);
        if (rows == Rows::AnyStride) variant(family).vectors(2).across_rows(most_splits);
    }
}

void schedule_row_totals(Schedule schedule, const std::vector<Halide::Func> &outputs, Rows rows) {
    const auto variant = [&] { return schedule.on(Sm::Ampere).row_kernel(outputs); };
    variant().aligned().vectors(4).split(most_splits);
    variant().vectors(1).split(most_splits);
    if (rows == Rows::AnyStride) variant().vectors(4).across_rows(most_splits);
}

void schedule_blocks(Schedule schedule, const std::vector<Halide::Func> &outputs) {
    schedule.on(Sm::Ampere).row_kernel(outputs).aligned().vectors(4).per_block();
    schedule.on(Sm::Ampere).row_kernel(outputs).vectors(4).per_block();
}

} // namespace sylvite
