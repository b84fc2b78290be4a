// Not installed: only the shipped matmul can be given arrays of pointers.
#pragma once
#include <sylvite/schedule.h>

namespace sylvite {

/// Further variants of a 16-bit product, which build their tensor maps on the device.
void schedule_pointer_batches(Schedule schedule, const Halide::Func &sum);

} // namespace sylvite
