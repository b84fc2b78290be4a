// None of these has been timed on its own GPU.
#include "schedules/families.h"

namespace sylvite::schedules {
namespace {

TensorCores square_tile(const Request &r, int k) {
    return r.variant().tile(128, 128, k).stages(3).warps(2, 4);
}

/// It leaves registers for promoting or widening.
TensorCores half_tile(const Request &r, int k) {
    return r.variant().tile(128, 64, k).stages(3).warps(4, 2);
}

void add_few_rows(const Request &r, int k) {
    r.variant().tile(32, 64, k).stages(6).warps(1, 4).split_k(16);
}

} // namespace

const DefaultSchedule blackwell_rtx = {
    .family = Sm::BlackwellRtx,
    .sixteen_bit =
        [](const Request &r) {
            square_tile(r, 64);
            add_few_rows(r, 64);
            add_direct(r);
        },
    .promoted_fp8 =
        [](const Request &r) {
            half_tile(r, 128);
            add_few_rows(r, 128);
            if (r.wants_all()) half_tile(r, 128).full_rate_fp8();
        },
    .fast_fp8 =
        [](const Request &r) {
            if (r.wants_all()) square_tile(r, 128).full_rate_fp8();
        },
    .weight_only =
        [](const Request &r) {
            half_tile(r, 64);
            add_few_rows(r, 64);
        },
    .folded =
        [](const Request &r) {
            square_tile(r, 64);
            add_few_rows(r, 64);
        },
    .pointer_batches = [](const Request &r) { square_tile(r, 64).device_maps(); },
};

} // namespace sylvite::schedules
