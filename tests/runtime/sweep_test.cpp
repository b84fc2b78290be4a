#include "planning/families.h"
#include "tests/runtime/support.h"

#include <set>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

/// A well-known GPU of the variant's own architecture.
Device device_for(const std::string &variant) {
    return planning::typical_device(variant == "cpu" ? 80 : std::stoi(variant.substr(std::string_view("sm_").size())));
}

TEST_CASE("a stated call reaches every shipped pipeline") {
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) CHECK_NOTHROW(calls_of(pipeline));
}

TEST_CASE("every variant, for any GPU, takes all the cases of its sweep") {
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const std::string &variant : variant_names(pipeline)) {
            CAPTURE(sylvite_pipeline_name(pipeline), variant);
            CHECK_NOTHROW(cases_for(pipeline, variant, full_sweep, device_for(variant)));
        }
    }
}

TEST_CASE("a variant that takes no case fails its sweep") {
    CHECK_THROWS_WITH(cases_for(shipped_pipelines().at(0), "sm_90a.none", 1, planning::typical_device(90)),
                      ContainsSubstring("took none") && ContainsSubstring("sm_90a.none"));
    Testbed wrong_memory(SYLVITE_HOST);
    Random random(1);
    const Case forced{random_call(shipped_pipelines().at(0), random), Data::ordinary, 1, "sm_90a.none"};
    CHECK_THAT(verify(forced, wrong_memory), ContainsSubstring("options.variant is"));
}

void sweep_all(sylvite_memory memory) {
    Testbed testbed(memory);
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const std::string &variant : variants_for(pipeline, memory)) {
            CAPTURE(sylvite_pipeline_name(pipeline), variant);
            CHECK_THAT(sweep_variant(pipeline, variant, full_sweep, testbed), Equals(""));
        }
    }
}

TEST_CASE("every variant is right across its edges, on the CPU") {
    sweep_all(SYLVITE_HOST);
}

// The GPU suite leaves this out, and runs the same sweep in shards with `sylvite selftest`.
TEST_CASE("every variant is right across its edges, on the GPU", "[gpu][sweep]") {
    need_gpu();
    sweep_all(SYLVITE_DEVICE);
}

TEST_ON_BOTH(random_calls, "random calls are right with the default variant, in the invariant mode too") {
    Random random(1);
    Testbed testbed(memory);
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (int i = 0; i < 20; i++) {
            Case check = random_case(pipeline, memory == SYLVITE_HOST ? 6 : 9, random);
            check.batch_invariant = i % 2 == 1;
            CHECK_THAT(verify(check, testbed), Equals(""));
        }
    }
}

TEST_CASE("no GPU refuses a call of any size and layout, in the invariant mode or out of it") {
    std::set<int> sms;
    for (const sylvite_variant &variant : variants_of(shipped_pipelines().at(0)))
        sms.insert(device_for(variant.name).sm);
    Random random(1);
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const int sm : sms) {
            std::string refusal;
            for (int i = 0; i < 100 && refusal.empty(); i++) {
                Case check = random_case(pipeline, 14, random);
                check.batch_invariant = i % 4 > 0;
                try {
                    dry_run(check, planning::typical_device(sm));
                } catch (const Error &error) {
                    refusal = error.what() + ("; " + describe(check));
                }
            }
            CAPTURE(sm);
            CHECK_THAT(refusal, Equals(""));
        }
    }
}

TEST_CASE("the oracle rounds to nearest even, and knows each type's ends") {
    CHECK(rounded(SYLVITE_BF16, 257) == 256);
    CHECK(rounded(SYLVITE_BF16, 259) == 260);
    CHECK(rounded(SYLVITE_F16, 65519) == 65504);
    CHECK(rounded(SYLVITE_F16, -65520) == -INFINITY);
    CHECK(rounded(SYLVITE_E4M3, 1000) == 448);
    CHECK(rounded(SYLVITE_E5M2, 0x3p-17) == 0x1p-15);
    CHECK(least(SYLVITE_E4M3) == 0x1p-9);
    CHECK(least_normal(SYLVITE_F16) == 0x1p-14);
    Random random(1);
    CHECK(std::ranges::all_of(draw_lines(Data::mixed, SYLVITE_F32, 100, 100, INFINITY, random),
                              [](double value) { return rounded(SYLVITE_F32, value) == static_cast<float>(value); }));
    Array codes(SYLVITE_E5M2, {2}, SYLVITE_HOST);
    CHECK(codes.fill(Values{-INFINITY, 1e9}).values() == Values{-INFINITY, 57344});
}

TEST_CASE("the oracle sees a wrong element, an unwritten one, and a write outside") {
    Array array(SYLVITE_F32, {2, 2}, SYLVITE_HOST);
    CHECK_THAT(array.mismatch({1, 2, 3, 4}), ContainsSubstring("[0, 0] is") && ContainsSubstring("nan"));
    array.fill(Values{1, 2, 3, 4});
    CHECK(array.mismatch({1, 2, 3, 4}).empty());
    CHECK(array.mismatch({1, 2, 3.001, 4}) == "[1, 0] is 3, not 3.001");
    CHECK(array.mismatch({1, 2, 3.001, 4}, {0, 0, 0.002, 0}).empty());
    CHECK_FALSE(array.mismatch({1, 2, 3.001, 4}, Values(4, INFINITY)).empty());
    static_cast<float *>(array.tensor().data)[2] = 0;
    CHECK_THAT(array.mismatch({1, 2, 3, 4}), ContainsSubstring("outside it"));
}

} // namespace
} // namespace sylvite::oracle
