#include <sylvite/hand_schedules.h>

#include "schedules/families.h"

namespace sylvite {
namespace {

schedules::Variant variants(Schedule &schedule, Sm family, const Halide::Func &sum) {
    return [&schedule, family, &sum] { return schedule.on(family).tensor_cores(sum).if_legal(); };
}

} // namespace

void schedule_matmul(Schedule schedule, const Halide::Func &sum) {
    schedules::hopper::unpromoted(variants(schedule, Sm::Hopper, sum), 64);
    schedules::ampere::sixteen_bit(variants(schedule, Sm::Ampere, sum));
}

void schedule_fp8_matmul(Schedule schedule, const Halide::Func &sum, const Halide::Expr &fast_accumulation) {
    const schedules::Variant hopper = variants(schedule, Sm::Hopper, sum), ada = variants(schedule, Sm::Ada, sum);
    schedules::hopper::promoted_fp8(hopper);
    schedules::ada::promoted_fp8(ada);
    schedules::ampere::widened(variants(schedule, Sm::Ampere, sum), 128);
    if (!fast_accumulation.defined()) return;
    schedules::hopper::unpromoted([&] { return hopper().fast_accumulation().when(fast_accumulation); }, 128);
    schedules::ada::fast_fp8([&] { return ada().fast_accumulation().when(fast_accumulation); });
}

void schedule_weight_only_matmul(Schedule schedule, const Halide::Func &sum) {
    schedules::hopper::weight_only(variants(schedule, Sm::Hopper, sum));
    schedules::ampere::widened(variants(schedule, Sm::Ampere, sum), 64);
}

} // namespace sylvite
