#include "schedules/families.h"
#include "schedules/pointer_batches.h"

namespace sylvite {
namespace {

schedules::Variant starter(Schedule &schedule, Sm family, const Halide::Func &sum) {
    return [&schedule, family, &sum] { return schedule.on(family).tensor_cores(sum).if_legal(); };
}

using Set = std::function<void(const schedules::Variant &, Variants)>;

/// Each case gets the whole set, and all other calls the few.
void add_for_cases(const Set &set, const schedules::Variant &variant, Variants variants,
                   const std::vector<Halide::Expr> &cases) {
    set(variant, cases.empty() ? variants : Variants::Few);
    for (const Halide::Expr &condition : cases) set([&] { return variant().when(condition); }, variants);
}

Set large(int k) {
    return [k](const schedules::Variant &variant, Variants which) { schedules::hopper::large(variant, k, which); };
}

} // namespace

void schedule_matmul(Schedule schedule, const Halide::Func &sum, Variants variants,
                     const std::vector<Halide::Expr> &cases) {
    const schedules::Variant hopper = starter(schedule, Sm::Hopper, sum);
    add_for_cases(large(64), hopper, variants, cases);
    schedules::hopper::small(hopper, 64, variants);
    schedules::ampere::sixteen_bit(starter(schedule, Sm::Ampere, sum), variants);
    schedules::blackwell::whole_sums(starter(schedule, Sm::Blackwell, sum), 64, variants);
    const schedules::Variant rtx = starter(schedule, Sm::BlackwellRtx, sum);
    schedules::blackwell_rtx::unpromoted(rtx, 64);
    schedules::blackwell_rtx::small(rtx, 64);
}

void schedule_pointer_batches(Schedule schedule, const Halide::Func &sum) {
    const auto variant = [&](Sm family) { return starter(schedule, family, sum)().device_maps(); };
    variant(Sm::Hopper).tile(128, 256, 64).cluster(2, 1);
    variant(Sm::Hopper).tile(64, 128, 64);
    variant(Sm::Blackwell).tile(128, 128, 64);
    schedules::blackwell_rtx::unpromoted([&] { return variant(Sm::BlackwellRtx); }, 64);
}

void schedule_fp8_matmul(Schedule schedule, const Halide::Func &sum, Variants variants,
                         const Halide::Expr &fast_accumulation, const std::vector<Halide::Expr> &cases) {
    const schedules::Variant hopper = starter(schedule, Sm::Hopper, sum), ada = starter(schedule, Sm::Ada, sum);
    add_for_cases(schedules::hopper::large_promoted, hopper, variants, cases);
    schedules::hopper::small(hopper, 128, variants);
    schedules::ada::promoted_fp8(ada);
    schedules::ampere::widened(starter(schedule, Sm::Ampere, sum), 128);
    const schedules::Variant blackwell = starter(schedule, Sm::Blackwell, sum),
                             rtx = starter(schedule, Sm::BlackwellRtx, sum);
    schedules::blackwell::promoted(blackwell, variants);
    schedules::blackwell_rtx::promoted(rtx, 128);
    schedules::blackwell_rtx::small(rtx, 128);
    if (variants == Variants::All) schedules::blackwell_rtx::promoted([&] { return rtx().full_rate_fp8(); }, 128);
    if (!fast_accumulation.defined()) return;
    // Small shapes wait for memory, so they gain nothing from it.
    add_for_cases(large(128), [&] { return hopper().fast_accumulation().when(fast_accumulation); }, variants, cases);
    schedules::blackwell::whole_sums([&] { return blackwell().fast_accumulation().when(fast_accumulation); }, 128,
                                     variants);
    if (variants == Variants::All)
        schedules::blackwell_rtx::unpromoted(
            [&] { return rtx().full_rate_fp8().fast_accumulation().when(fast_accumulation); }, 128);
    schedules::ada::fast_fp8([&] { return ada().fast_accumulation().when(fast_accumulation); });
}

void schedule_weight_only_matmul(Schedule schedule, const Halide::Func &sum) {
    schedules::hopper::weight_only(starter(schedule, Sm::Hopper, sum));
    schedules::ampere::widened(starter(schedule, Sm::Ampere, sum), 64);
    const schedules::Variant rtx = starter(schedule, Sm::BlackwellRtx, sum);
    schedules::blackwell_rtx::promoted(rtx, 64);
    schedules::blackwell_rtx::small(rtx, 64);
}

} // namespace sylvite
