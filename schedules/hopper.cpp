#include "schedules/families.h"

namespace sylvite::schedules::hopper {
namespace {

void few_rows(const Variant &variant, int k) {
    variant().tile(16, 64, k).stages(10).swap_operands().split_k(64);
    variant().tile(16, 64, k).stages(20).swap_operands().split_k(64);
    variant().tile(16, 128, k).stages(6).swap_operands().split_k(8);
    variant().tile(32, 64, k).stages(8).swap_operands().split_k(8);
    variant().tile(64, 64, k).stages(6).swap_operands().split_k(64);
    variant().tile(64, 128, k).stages(4).swap_operands().split_k(64);
    variant().tile(64, 128, k).stages(8).swap_operands().split_k(64);
    variant().tile(128, 64, k).stages(8).cluster(1, 2).split_k(4);
    variant().tile(128, 128, k).stages(6).split_k(64);
    variant().tile(128, 128, k).stages(6).cluster(2, 1).split_k(4);
}

} // namespace

void unpromoted(const Variant &variant, int k) {
    variant().tile(128, 256, k).cluster(2, 1);
    variant().tile(256, 128, k).cluster(1, 2);
    variant().tile(128, 256, k);
    variant().tile(256, 192, k).cluster(1, 2);
    variant().tile(128, 208, k).cluster(2, 1).ping_pong();
    variant().tile(128, 192, k).cluster(2, 1).ping_pong();
    variant().tile(128, 176, k).cluster(2, 1).ping_pong();
    variant().tile(128, 128, k).cluster(2, 1).ping_pong();
    variant().tile(128, 192, k).cluster(2, 1);
    variant().tile(128, 128, k).cluster(2, 1);
    variant().tile(128, 96, k).cluster(2, 1);
    variant().tile(128, 64, k).cluster(1, 2);
    variant().tile(64, 128, k).ping_pong();
    few_rows(variant, k);
}

void promoted_fp8(const Variant &variant) {
    variant().tile(256, 128, 128).cluster(1, 2);
    variant().tile(256, 128, 128).cluster(2, 1);
    variant().tile(128, 192, 128).cluster(2, 1);
    variant().tile(128, 208, 128).cluster(2, 1);
    variant().tile(128, 176, 128).cluster(2, 1);
    variant().tile(128, 160, 128).cluster(2, 1);
    variant().tile(128, 128, 128).cluster(2, 1);
    variant().tile(128, 96, 128).cluster(2, 1);
    variant().tile(128, 64, 128).cluster(1, 2);
    few_rows(variant, 128);
}

void weight_only(const Variant &variant) {
    variant().tile(16, 64, 64).stages(16).swap_operands().split_k(64);
    variant().tile(64, 128, 64).stages(6).swap_operands().split_k(8);
    variant().tile(128, 128, 64).stages(6).swap_operands().split_k(8);
}

} // namespace sylvite::schedules::hopper
