#include "schedules/families.h"

namespace sylvite::schedules {

const DefaultSchedule ada = {
    .family = Sm::Ada,
    .promoted_fp8 =
        [](const Request &r) {
            r.variant().tile(128, 128, 128).stages(3).warps(2, 4);
            r.variant().tile(32, 64, 128).stages(4).warps(1, 4).split_k(16);
        },
    .fast_fp8 = [](const Request &r) { r.variant().tile(128, 128, 128).stages(3).warps(2, 2); },
};

} // namespace sylvite::schedules
