#include "schedules/families.h"

namespace sylvite::schedules::ada {

void fast_fp8(const Variant &variant) {
    variant().tile(128, 128, 64).stages(4).warps(2, 2);
}

void promoted_fp8(const Variant &variant) {
    variant().tile(128, 128, 128).stages(3).warps(2, 4);
    variant().tile(32, 64, 128).stages(4).warps(1, 4).split_k(16);
}

} // namespace sylvite::schedules::ada
