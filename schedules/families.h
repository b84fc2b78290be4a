// Each GPU family's variants. `variant()` starts a new one, and `k` is 128 bytes of the wider operand.
#pragma once
#include <sylvite/hand_schedules.h>

#include <functional>

namespace sylvite::schedules {

using Variant = std::function<TensorCores()>;

namespace blackwell {
void whole_sums(const Variant &variant, int k, Variants which);
void promoted(const Variant &variant, Variants which);
} // namespace blackwell

namespace blackwell_rtx {
void unpromoted(const Variant &variant, int k);
void promoted(const Variant &variant, int k);
void small(const Variant &variant, int k);
} // namespace blackwell_rtx

namespace hopper {
/// For many tiles, with the whole sum in the tensor cores: 16-bit operands, or FP8 with fast accumulation.
void large(const Variant &variant, int k, Variants which);
void large_promoted(const Variant &variant, Variants which);
/// For about one wave of tiles, or less.
void small(const Variant &variant, int k, Variants which);
void weight_only(const Variant &variant);
} // namespace hopper

namespace ada {
void fast_fp8(const Variant &variant);
void promoted_fp8(const Variant &variant);
} // namespace ada

namespace ampere {
void sixteen_bit(const Variant &variant, Variants which);
/// For one or two FP8 operands.
void widened(const Variant &variant, int k);
} // namespace ampere

} // namespace sylvite::schedules
