// None of these has been timed on its own GPU.
#include "schedules/families.h"

namespace sylvite::schedules {

void blackwell::whole_sums(const Variant &variant, int k, Variants which) {
    variant().tile(128, which == Variants::All ? 256 : 128, k).cluster(2, 1);
    if (which == Variants::All) variant().tile(128, 64, k);
}

void blackwell::promoted(const Variant &variant, Variants which) {
    variant().tile(128, 128, 128).cluster(2, 1);
    if (which == Variants::All) variant().tile(128, 64, 128);
}

void blackwell_rtx::unpromoted(const Variant &variant, int k) {
    variant().tile(128, 128, k).stages(3).warps(2, 4);
}

void blackwell_rtx::promoted(const Variant &variant, int k) {
    variant().tile(128, 64, k).stages(3).warps(4, 2);
}

void blackwell_rtx::small(const Variant &variant, int k) {
    variant().tile(32, 64, k).stages(6).warps(1, 4).split_k(16);
}

} // namespace sylvite::schedules
