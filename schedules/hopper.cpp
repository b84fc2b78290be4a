#include "schedules/families.h"

namespace sylvite::schedules::hopper {

void large(const Variant &variant, int k, Variants which) {
    variant().tile(128, 128, k).cluster(2, 1).ping_pong();
    if (which == Variants::Few) {
        variant().tile(128, 256, k).cluster(2, 1);
        return;
    }
    variant().tile(128, 256, k).narrow_to(192).cluster(2, 1);
    variant().tile(128, 192, k).narrow_to(144).cluster(2, 1).ping_pong();
}

void large_promoted(const Variant &variant, Variants which) {
    if (which == Variants::Few) {
        variant().tile(256, 128, 128).cluster(1, 2);
        return;
    }
    variant().tile(256, 128, 128).narrow_to(96).cluster(1, 2);
    variant().tile(128, 192, 128).narrow_to(144).cluster(2, 1);
}

void small(const Variant &variant, int k, Variants which) {
    variant().tile(32, 64, k).stages(8).swap_operands().split_k(128);
    if (which == Variants::Few) {
        variant().tile(128, 128, k).narrow_to(64, 32).split_k(4);
        return;
    }
    variant().tile(32, 128, k).stages(10).swap_operands().split_k(128);
    variant().tile(64, 128, k).narrow_to(32).stages(8).split_k(8);
    variant().tile(64, 128, k).narrow_to(32).stages(8).cluster(2, 1).split_k(2);
    variant().tile(128, 128, k).narrow_to(48).split_k(4);
    variant().tile(128, 96, k).narrow_to(64).cluster(2, 1);
    variant().tile(64, 64, k).stages(12).narrow_to(32);
    if (k == 128) variant().tile(128, 64, k).narrow_to(48);
}

void weight_only(const Variant &variant) {
    variant().tile(16, 64, 64).stages(16).swap_operands().split_k(64);
    variant().tile(128, 128, 64).stages(6).swap_operands().split_k(8);
}

} // namespace sylvite::schedules::hopper
