#include "tests/runtime/support.h"

#include <catch2/catch_template_test_macros.hpp>

namespace sylvite::oracle {
namespace {

void check_random_calls(unsigned seed, int count) {
    need_gpu();
    std::mt19937 random(seed);
    const std::vector<const sylvite_pipeline *> pipelines = shipped_pipelines();
    for (int i = 0; i < count; i++)
        CHECK_THAT(verify_random_call(pipelines[random() % pipelines.size()], SYLVITE_DEVICE, random),
                   Catch::Matchers::Equals(""));
}

TEMPLATE_TEST_CASE_SIG("a thousand random calls are right", "[random]", ((unsigned seed), seed), 1, 2, 3, 4, 5, 6, 7, 8,
                       9, 10) {
    check_random_calls(seed, 1000);
}

TEST_CASE("so is a sample of them, few enough for compute-sanitizer", "[sample]") {
    check_random_calls(1, 100);
}

} // namespace
} // namespace sylvite::oracle
