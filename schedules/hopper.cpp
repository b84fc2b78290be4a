#include "schedules/families.h"

namespace sylvite::schedules::hopper {

void large(const Variant &variant, int k, Variants which) {
    variant().tile(128, 256, k).cluster(2, 1);
    variant().tile(128, 128, k).cluster(2, 1).ping_pong();
    if (which == Variants::Few) return;
    variant().tile(128, 192, k).cluster(2, 1).ping_pong();
}

void large_promoted(const Variant &variant, Variants which) {
    variant().tile(256, 128, 128).cluster(1, 2);
    if (which == Variants::Few) return;
    variant().tile(128, 192, 128).cluster(2, 1);
    variant().tile(128, 128, 128).cluster(2, 1);
}

void small(const Variant &variant, int k, Variants which) {
    variant().tile(128, 64, k).cluster(1, 2);
    variant().tile(16, 64, k).stages(10).swap_operands().split_k(64);
    if (which == Variants::Few) return;
    variant().tile(128, 176, k).cluster(2, 1);
    variant().tile(128, 96, k).cluster(2, 1);
    variant().tile(64, 128, k).stages(8);
    variant().tile(64, 64, k).stages(12).cluster(2, 1);
    variant().tile(64, 48, k).stages(14);
    variant().tile(64, 32, k).stages(16).cluster(1, 2);
    variant().tile(64, 64, k).stages(6).swap_operands().split_k(64);
}

void weight_only(const Variant &variant) {
    variant().tile(16, 64, 64).stages(16).swap_operands().split_k(64);
    variant().tile(128, 128, 64).stages(6).swap_operands().split_k(8);
}

} // namespace sylvite::schedules::hopper
