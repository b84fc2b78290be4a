#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

TEST_ON_BOTH(sweep_all, "every variant is right across its edges") {
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const std::string &variant : variants_for(pipeline, memory)) {
            CAPTURE(sylvite_pipeline_name(pipeline), variant);
            CHECK(sweep_variant(pipeline, variant, 14).failure.empty());
        }
    }
}

TEST_ON_BOTH(random_calls, "random calls are right with the default variant") {
    std::mt19937 random(1);
    for (const sylvite_pipeline *pipeline : shipped_pipelines())
        for (int i = 0; i < 10; i++)
            CHECK_THAT(verify_random_call(pipeline, memory, random), Catch::Matchers::Equals(""));
}

TEST_CASE("the oracle sees a wrong element, an unwritten one, and a write outside") {
    Array array(SYLVITE_F32, {2, 2}, SYLVITE_HOST);
    CHECK_THAT(array.mismatch({1, 2, 3, 4}), ContainsSubstring("[0, 0] is") && ContainsSubstring("nan"));
    array.fill(Values{1, 2, 3, 4});
    CHECK(array.mismatch({1, 2, 3, 4}).empty());
    CHECK(array.mismatch({1, 2, 3.001, 4}) == "[1, 0] is 3, not 3.001");
    static_cast<float *>(array.tensor().data)[2] = 0;
    CHECK_THAT(array.mismatch({1, 2, 3, 4}), ContainsSubstring("outside it"));
}

} // namespace
} // namespace sylvite::oracle
