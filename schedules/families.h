// Each GPU family's variants. `variant()` starts a new one.
#pragma once
#include <sylvite/schedule.h>

#include <functional>

namespace sylvite::schedules {

using Variant = std::function<TensorCores()>;

namespace hopper {
/// With the whole sum in the tensor cores: 16-bit operands, or FP8 with fast accumulation. `k` is 128 bytes of them.
void unpromoted(const Variant &variant, int k);
void promoted_fp8(const Variant &variant);
void weight_only(const Variant &variant);
} // namespace hopper

namespace ada {
void fast_fp8(const Variant &variant);
void promoted_fp8(const Variant &variant);
} // namespace ada

namespace ampere {
void sixteen_bit(const Variant &variant);
/// For one or two FP8 operands. `k` is 128 bytes of the wider one.
void widened(const Variant &variant, int k);
} // namespace ampere

} // namespace sylvite::schedules
