#include "abi/pipeline.h"
#include "planning/families.h"
#include "tests/runtime/support.h"

#include <cstring>
#include <set>

namespace sylvite::oracle {
namespace {

TEST_CASE("only the variants that are known to spill are left out") {
    // Each pipeline keeps a smaller tile for these shapes. Before adding a line, time what it loses.
    const std::set<std::string> known = {
        "linear_bf16_bf16 sm_90a.128x192x64_s5_n144by16_c2x1_pingpong_case6",
        "linear_f16_f16 sm_90a.128x192x64_s5_n144by16_c2x1_pingpong_case6",
    };
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        for (const abi::SlowVariantInfo *slow = pipeline->slow_variants; slow->name != nullptr; slow++) {
            const std::string name = std::string(pipeline->name).substr(std::strlen("sylvite_")) + " " + slow->name;
            CAPTURE(name, slow->reason);
            CHECK(known.contains(name));
        }
    }
}

TEST_CASE("forcing a variant that was left out gives the reason") {
    const Array x = constant(SYLVITE_BF16, {8, 8}, SYLVITE_HOST, 1), out(SYLVITE_BF16, {8, 8}, SYLVITE_HOST);
    const Device device = planning::typical_device(90);
    Choice choice;
    Options options;
    options.dry_run = &device;
    options.choice = &choice;
    const auto call = [&] {
        const auto imaginary = [](Tensor tensor) {
            tensor.memory = SYLVITE_DEVICE;
            return tensor;
        };
        linear(imaginary(x.tensor()), imaginary(x.tensor()), {}, SYLVITE_IDENTITY, {}, imaginary(out.tensor()),
               options);
    };
    call();
    options.variant = choice.pipeline->slow_variants->name;
    if (options.variant == nullptr) SKIP("this toolkit spills in none of linear's variants");
    CHECK_THROWS_WITH(call(), ContainsSubstring("was left out of sylvite_linear_bf16_bf16: it spills"));
}

} // namespace
} // namespace sylvite::oracle
