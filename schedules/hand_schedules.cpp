#include "schedules/families.h"
#include "schedules/pointer_batches.h"

namespace sylvite {
namespace {

using schedules::DefaultSchedule;

void add_for_each_family(DefaultSchedule::Kind DefaultSchedule::*kind, Schedule schedule, const Halide::Func &sum,
                         Variants variants = Variants::All, const std::vector<Halide::Expr> &cases = {},
                         const Halide::Expr &fast_accumulation = {}) {
    for (const DefaultSchedule *each : schedules::default_schedules) {
        const auto variant = [&] {
            TensorCores started = schedule.on(each->family).tensor_cores(sum).if_legal();
            return fast_accumulation.defined() ? started.fast_accumulation().when(fast_accumulation) : started;
        };
        if (each->*kind != nullptr) (each->*kind)({variant, variants, cases});
    }
}

} // namespace

void schedule_matmul(Schedule schedule, const Halide::Func &sum, Variants variants,
                     const std::vector<Halide::Expr> &cases) {
    add_for_each_family(&DefaultSchedule::sixteen_bit, schedule, sum, variants, cases);
}

void schedule_pointer_batches(Schedule schedule, const Halide::Func &sum) {
    add_for_each_family(&DefaultSchedule::pointer_batches, schedule, sum);
}

void schedule_fp8_matmul(Schedule schedule, const Halide::Func &sum, Variants variants,
                         const Halide::Expr &fast_accumulation, const std::vector<Halide::Expr> &cases) {
    add_for_each_family(&DefaultSchedule::promoted_fp8, schedule, sum, variants, cases);
    if (fast_accumulation.defined())
        add_for_each_family(&DefaultSchedule::fast_fp8, schedule, sum, variants, cases, fast_accumulation);
}

void schedule_weight_only_matmul(Schedule schedule, const Halide::Func &sum) {
    add_for_each_family(&DefaultSchedule::weight_only, schedule, sum);
}

void schedule_decoded_matmul(Schedule schedule, const Halide::Func &sum) {
    add_for_each_family(&DefaultSchedule::decoded, schedule, sum);
}

void schedule_folded_matmul(Schedule schedule, const Halide::Func &sum) {
    add_for_each_family(&DefaultSchedule::folded, schedule, sum);
}

} // namespace sylvite
