#include "abi/pipeline.h"
#include "planning/families.h"
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

TEST_CASE("no shipped variant is left out for spilling") {
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const abi::SlowVariantInfo *slow = pipeline->slow_variants; slow->name != nullptr; slow++)
            FAIL_CHECK(pipeline->name << " " << slow->name << ": " << slow->reason);
    }
    CHECK(!shipped_pipelines().empty());
}

TEST_CASE("forcing a variant that was left out gives the reason") {
    const Tensor x(reinterpret_cast<void *>(0x10000), SYLVITE_BF16, {1, 1, 8, 8}),
        out(reinterpret_cast<void *>(0x20000), SYLVITE_BF16, {1, 1, 8, 8});
    const Device device = planning::typical_device(90);
    Choice choice;
    Options options;
    options.dry_run = &device;
    options.choice = &choice;
    matmul(x, x, out, options);

    const std::array<abi::SlowVariantInfo, 2> left_out = {{{"sm_90a.huge", "it spills 8 bytes"}, {nullptr, nullptr}}};
    sylvite_pipeline pipeline = *choice.pipeline;
    pipeline.slow_variants = left_out.data();
    options.variant = "sm_90a.huge";
    const std::array<const void *, 3> arguments = {&x, &x, &out};
    CHECK_THROWS_WITH(check(sylvite_run_pipeline(&pipeline, arguments.data(), &options)),
                      ContainsSubstring("was left out of sylvite_matmul_bf16_bf16: it spills 8 bytes"));
}

} // namespace
} // namespace sylvite::oracle
