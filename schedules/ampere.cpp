#include "schedules/families.h"

namespace sylvite::schedules::ampere {

void sixteen_bit(const Variant &variant, Variants which) {
    variant().tile(128, 128, 32).stages(4).warps(2, 2);
    variant().tile(32, 64, 64).stages(4).warps(1, 4).split_k(16);
    if (which == Variants::Few) return;
    variant().tile(128, 256, 64).stages(3).warps(2, 4); // Too large for sm_86 and sm_89, which skip it.
}

void widened(const Variant &variant, int k) {
    variant().tile(128, 64, k).stages(3).warps(4, 2);
    variant().tile(32, 64, k).stages(4).warps(1, 4).split_k(16);
}

} // namespace sylvite::schedules::ampere
