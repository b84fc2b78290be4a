// None of these has been timed on its own GPU.
#include "schedules/families.h"

namespace sylvite::schedules {
namespace {

void add_pairs(const Request &r, int n, int k) {
    r.variant().tile(128, r.wants_all() ? n : 128, k).cluster(2, 1);
    if (r.wants_all()) r.variant().tile(128, 64, k);
}

} // namespace

const DefaultSchedule blackwell = {
    .family = Sm::Blackwell,
    .sixteen_bit = [](const Request &r) { add_pairs(r, 256, 64); },
    .promoted_fp8 = [](const Request &r) { add_pairs(r, 128, 128); },
    .fast_fp8 = [](const Request &r) { add_pairs(r, 256, 128); },
    .pointer_batches = [](const Request &r) { r.variant().tile(128, 128, 64).device_maps(); },
};

} // namespace sylvite::schedules
