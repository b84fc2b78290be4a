#include "tests/runtime/support.h"

#include <catch2/catch_template_test_macros.hpp>

namespace sylvite::oracle {
namespace {

/// Memory that is allocated anew fits its tensor, so compute-sanitizer sees any access past the guards.
void check_random_calls(unsigned seed, int count, bool allocates_anew = false) {
    need_gpu();
    Random random(seed);
    const std::vector<const sylvite_pipeline *> pipelines = shipped_pipelines();
    Testbed testbed(SYLVITE_DEVICE);
    for (int i = 0; i < count; i++) {
        if (allocates_anew) testbed = Testbed(SYLVITE_DEVICE);
        const Case check = random_case(pipelines[i % pipelines.size()], 9, random);
        CHECK_THAT(verify(check, testbed), Catch::Matchers::Equals(""));
    }
}

TEMPLATE_TEST_CASE_SIG("a thousand random calls are right", "[gpu][random]", ((unsigned seed), seed), 1, 2, 3, 4, 5, 6,
                       7, 8, 9, 10) {
    check_random_calls(seed, 1000);
}

TEST_CASE("so is a sample of each pipeline's, few enough for compute-sanitizer", "[gpu][sample]") {
    check_random_calls(1, 3 * static_cast<int>(shipped_pipelines().size()), true);
}

} // namespace
} // namespace sylvite::oracle
