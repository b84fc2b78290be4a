// The calls of <sylvite/pipeline.h>, on a pipeline that is linked in and on its saved kernel.
#include "abi/text.h"
#include "scaled_product.h"
#include "tests/runtime/support.h"

#include <sylvite/pipeline.h>
#include <sylvite/tuning.h>

#include <catch2/generators/catch_generators.hpp>

#include <filesystem>

namespace sylvite::oracle {
namespace {

const sylvite_pipeline *saved_product() {
    const auto path = std::filesystem::canonical("/proc/self/exe").replace_filename("scaled product.sylvite");
    const sylvite_pipeline *pipeline = nullptr;
    check(sylvite_load_kernel(path.c_str(), &pipeline));
    return pipeline;
}

struct ScaledProductCall {
    sylvite_memory memory;
    Array a = integers(SYLVITE_BF16, {70, 40}, memory, -3, 3), b = integers(SYLVITE_BF16, {33, 40}, memory, -4, 4);
    Array out = constant(SYLVITE_F32, {70, 33}, memory, 7);
    float value = 0.5F;
    Tensor scale{&value, SYLVITE_F32, {}, SYLVITE_HOST};
    std::array<const sylvite_tensor *, 4> arguments{&a.tensor(), &b.tensor(), &scale, &out.tensor()};
};

TEST_ON_BOTH(any_pipeline_runs, "a pipeline describes itself and runs, linked in or loaded") {
    const sylvite_pipeline *pipeline = GENERATE(scaled_product_pipeline(), saved_product());
    CHECK(std::string(sylvite_pipeline_name(pipeline)) == "scaled_product");
    CHECK(sylvite_variant_count(pipeline) == sylvite_variant_count(scaled_product_pipeline()));
    REQUIRE(sylvite_parameter_count(pipeline) == 4);
    Sized<sylvite_parameter> p;
    check(sylvite_get_parameter(pipeline, 2, &p));
    CHECK(std::tuple(std::string(p.name), p.role, p.type, p.rank) ==
          std::tuple("scale", +SYLVITE_ROLE_SCALAR, +SYLVITE_F32, 0));

    ScaledProductCall call{memory};
    Sized<sylvite_tensor> described;
    check(sylvite_describe_output(pipeline, call.arguments.data(), 3, 3, &described));
    CHECK(std::tuple(described.type, described.memory, described.shape[0], described.shape[1], described.strides[0]) ==
          std::tuple(+SYLVITE_F32, memory, 70, 33, 33));

    Choice choice;
    Options options;
    options.choice = &choice;
    check(sylvite_run(pipeline, call.arguments.data(), 4, &options));
    CHECK(choice.pipeline == pipeline);
    const Values a = call.a.values(), b = call.b.values();
    Values expected(70UL * 33);
    for (size_t i = 0; i < expected.size(); i++)
        for (size_t k = 0; k < 40; k++) expected[i] += 0.5 * a[i / 33 * 40 + k] * b[i % 33 * 40 + k];
    CHECK(call.out.mismatch(expected).empty());
}

TEST_CASE("the generic call refuses bad arguments, and writes nothing") {
    const sylvite_pipeline *pipeline = GENERATE(scaled_product_pipeline(), saved_product());
    ScaledProductCall call{SYLVITE_HOST};
    const auto refusal = [&](int32_t count = 4) {
        CHECK(sylvite_run(pipeline, call.arguments.data(), count, nullptr) == SYLVITE_INVALID_ARGUMENT);
        return std::string(sylvite_last_error());
    };
    CHECK(refusal(3) == "scaled_product: count is 3, but must be 4, for a, b, scale, out");
    call.scale.type = SYLVITE_F64;
    CHECK_THAT(refusal(), ContainsSubstring("scale.type is f64, but must be f32"));
    call.scale = Tensor(&call.value, SYLVITE_F32, {}, SYLVITE_DEVICE);
    CHECK_THAT(refusal(), ContainsSubstring("a scalar must lie in host memory"));
    call.scale = Tensor(nullptr, SYLVITE_F32, {}, SYLVITE_HOST);
    CHECK_THAT(refusal(), ContainsSubstring("scale.data is NULL"));
    call.arguments[1] = nullptr;
    CHECK_THAT(refusal(), ContainsSubstring("b is NULL"));
    CHECK(std::ranges::count(call.out.values(), 7) == call.out.size());

    Sized<sylvite_tensor> described;
    Sized<sylvite_parameter> parameter;
    CHECK(sylvite_describe_output(pipeline, call.arguments.data(), 3, 2, &described) == SYLVITE_INVALID_ARGUMENT);
    CHECK(sylvite_get_parameter(pipeline, 4, &parameter) == SYLVITE_INVALID_ARGUMENT);
    CHECK(sylvite_run(pipeline, nullptr, 4, nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK(sylvite_run(nullptr, call.arguments.data(), 4, nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK(sylvite_load_kernel("/no/such/file", &pipeline) == SYLVITE_INVALID_ARGUMENT);
}

TEST_CASE("a loaded kernel follows the program's log and tuning table") {
    ScaledProductCall call{SYLVITE_HOST};
    std::vector<std::string> lines;
    sylvite_set_log([](const char *line, void *to) { static_cast<std::vector<std::string> *>(to)->emplace_back(line); },
                    &lines);
    check(sylvite_run(saved_product(), call.arguments.data(), 4, nullptr));
    sylvite_set_log(nullptr, nullptr);
    CHECK(lines == std::vector<std::string>{"scaled_product: cpu for tensors in host memory"});

    const Tensor operand(nullptr, SYLVITE_BF16, {64, 64}), out(nullptr, SYLVITE_F32, {64, 64});
    call.arguments = {&operand, &operand, &call.scale, &out};
    const sylvite_device device = {sizeof(device), 80, 108, 160 << 10, ""};
    Choice choice;
    Options options;
    std::tie(options.dry_run, options.choice) = std::pair(&device, &choice);
    const auto reason = [&] {
        check(sylvite_run(saved_product(), call.arguments.data(), 4, &options));
        return std::string(choice.reason);
    };
    if (sylvite_run(saved_product(), call.arguments.data(), 4, &options) == SYLVITE_UNSUPPORTED)
        SKIP("this build has no sm_80");
    const std::string table =
        concat("sylvite-tuning 1\nsm_80x108 scaled_product.out 64x64x64 ", choice.variant, " 1 1\nend\n");
    check(sylvite_set_tuning(table.data(), table.size()));
    CHECK_THAT(reason(), ContainsSubstring("as tuned"));
    check(sylvite_load_tuning(nullptr));
    CHECK_THAT(reason(), !ContainsSubstring("as tuned"));
}

} // namespace
} // namespace sylvite::oracle
