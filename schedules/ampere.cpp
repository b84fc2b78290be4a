#include "schedules/families.h"

namespace sylvite::schedules {
namespace {

void add_widened(const Variant &variant, int k) {
    variant().tile(128, 64, k).stages(3).warps(4, 2);
    variant().tile(32, 64, k).stages(4).warps(1, 4).split_k(16);
}

} // namespace

const DefaultSchedule ampere = {
    .family = Sm::Ampere,
    .sixteen_bit =
        [](const Request &r) {
            r.variant().tile(128, 128, 32).stages(4).warps(2, 2);
            r.variant().tile(32, 64, 64).stages(4).warps(1, 4).split_k(16);
            // Too large for sm_86 and sm_89, which skip it.
            if (r.wants_all()) r.variant().tile(128, 256, 64).stages(3).warps(2, 4);
            add_direct(r);
        },
    .promoted_fp8 = [](const Request &r) { add_widened(r.variant, 128); },
    .weight_only = [](const Request &r) { add_widened(r.variant, 64); },
    .decoded =
        [](const Request &r) {
            r.variant().tile(128, 128, 32).stages(4).warps(2, 2);
            r.variant().tile(16, 128, 256).streamed().split_k(32);
            r.variant().tile(32, 128, 128).streamed().split_k(32);
        },
    .folded =
        [](const Request &r) {
            r.variant().tile(128, 128, 32).stages(4).warps(2, 2);
            r.variant().tile(32, 64, 64).stages(4).warps(1, 4).split_k(16);
        },
};

} // namespace sylvite::schedules
