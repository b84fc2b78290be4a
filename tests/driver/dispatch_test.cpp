#include "tests/driver/fake_driver.h"

#include <sylvite/sylvite.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

namespace sylvite {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

enum Ordinal : int { hopper, a100, a10, ada, turing, future, b200, b300, rtx_5090, gb10 };

struct Driver {
    FakeDriver &fake = fake_driver();
    Options options;
    Choice choice;

    Driver() {
        fake.launches.clear();
        fake.calls_until_failure = -1;
        fake.make_context(hopper);
        options.choice = &choice;
    }

    static Tensor matrix(int device, int index, int64_t rows, int64_t columns, sylvite_type type = SYLVITE_BF16) {
        return {FakeDriver::pointer(device, index), type, {rows, columns}};
    }

    /// A `k` that is no multiple of 8 needs repacking, and so scratch memory.
    static sylvite_status multiply(int device, const Options &options, int64_t k = 4096) {
        const Tensor a = matrix(device, 0, 4096, k), b = matrix(device, 1, 4096, k).transposed(),
                     out = matrix(device, 2, 4096, 4096);
        return sylvite_matmul(&a, &b, &out, &options);
    }
};

TEST_CASE("a driver with no GPU is an error, and is tried again") {
    fake_driver().init_result = CUDA_ERROR_NO_DEVICE;
    Device device;
    const sylvite_status status = sylvite_get_device(0, &device);
    fake_driver().init_result = CUDA_SUCCESS;
    if (status == SYLVITE_OK) SKIP("an earlier test in this process opened the driver");
    CHECK(status == SYLVITE_NO_DEVICE);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("CUDA_ERROR_NO_DEVICE"));
    CHECK(sylvite_get_device(0, &device) == SYLVITE_OK);
    CHECK(sylvite_get_device(99, &device) == SYLVITE_NO_DEVICE);
}

TEST_CASE_METHOD(Driver, "each device gets its own family's kernel, loaded in its own context") {
    for (const auto &[device, prefix] : {std::pair(hopper, "sm_90a."),
                                         {a100, "sm_80."},
                                         {a10, "sm_80.128x128"},
                                         {ada, "sm_80."},
                                         {future, "sm_80."},
                                         {b200, "sm_100f."},
                                         {b300, "sm_100f."},
                                         {rtx_5090, "sm_120f."},
                                         {gb10, "sm_120f."}}) {
        const CUcontext context = fake.make_context(device);
        const int modules = fake.modules;
        REQUIRE(multiply(device, options) == SYLVITE_OK);
        REQUIRE(multiply(device, options) == SYLVITE_OK);
        CHECK_THAT(choice.variant, StartsWith(prefix));
        CHECK(fake.modules == modules + 1);
        CHECK(fake.launches.back().context == context->id);
        CHECK(fake.launches.back().shared_bytes <= fake.launches.back().shared_limit);
    }
}

TEST_CASE_METHOD(Driver, "FP8 is native where the build and the device allow") {
    for (const auto &[ordinal, prefix] : {std::pair(hopper, "sm_90a."), {ada, "sm_89."}, {a10, "sm_80."}}) {
        fake.make_context(ordinal);
        scaled_mm(matrix(ordinal, 0, 512, 512, SYLVITE_E4M3), matrix(ordinal, 1, 512, 512, SYLVITE_E5M2).transposed(),
                  {}, {}, matrix(ordinal, 2, 512, 512), {}, options);
        CHECK_THAT(choice.variant, StartsWith(prefix));
        Device device;
        Sized<sylvite_fp8_support> support;
        check(sylvite_get_device(ordinal, &device));
        check(sylvite_get_fp8_support(&device, &support));
        CHECK(support.supported);
        CHECK(support.native_matmul == (ordinal != a10));
    }
}

TEST_CASE_METHOD(Driver, "instructions that were never run are chosen only on request") {
    const auto opcode_on = [&](int ordinal, sylvite_type type) -> std::string {
        fake.make_context(ordinal);
        const Tensor a = matrix(ordinal, 0, 4096, 4096, type), b = matrix(ordinal, 1, 4096, 4096, type).transposed();
        const Tensor out = matrix(ordinal, 2, 4096, 4096);
        type == SYLVITE_BF16 ? matmul(a, b, out, options) : scaled_mm(a, b, {}, {}, out, {}, options);
        Sized<sylvite_variant> variant;
        for (int i = 0; variant.name == nullptr || !std::string_view(choice.variant).starts_with(variant.name) ||
                        std::strcspn(choice.variant, "/") != std::strlen(variant.name);
             i++)
            check(sylvite_get_variant(choice.pipeline, i, &variant));
        return variant.instruction + std::string(variant.is_untested ? " untested" : "");
    };
    for (const bool is_on : {true, false}) {
        setenv("SYLVITE_ENABLE_UNTESTED", is_on ? "1" : "0", 1);
        for (const int ordinal : {b200, b300}) {
            CHECK(opcode_on(ordinal, SYLVITE_BF16) == (is_on ? "UTCHMMA untested" : "HMMA"));
            CHECK(opcode_on(ordinal, SYLVITE_E4M3) == (is_on ? "UTCQMMA untested" : "HMMA"));
        }
        for (const int ordinal : {rtx_5090, gb10}) {
            CHECK(opcode_on(ordinal, SYLVITE_BF16) == "HMMA");
            CHECK(opcode_on(ordinal, SYLVITE_E4M3) == (is_on ? "QMMA untested" : "QMMA"));
        }
        CHECK(opcode_on(future, SYLVITE_BF16) == "HMMA");
    }
}

TEST_CASE_METHOD(Driver, "batches given by pointers get their maps built on the device, where there is TMA") {
    for (const auto &[ordinal, has_tma] : {std::pair(hopper, true), {rtx_5090, true}, {b200, false}, {a100, false}}) {
        fake.make_context(ordinal);
        fake.launches.clear();
        matmul_pointers(9, matrix(ordinal, 0, 512, 512), matrix(ordinal, 1, 512, 512), matrix(ordinal, 2, 512, 512),
                        options);
        CHECK(fake.launches.at(0).kernel.ends_with("_build_maps") == has_tma);
        CHECK(fake.launches.back().kernel.ends_with("_devicemaps") == has_tma);
    }
}

TEST_CASE_METHOD(Driver, "a context made anew at the same address loads again") {
    REQUIRE(multiply(hopper, options) == SYLVITE_OK);
    fake_contexts().back()->id += 1000000;
    CHECK(multiply(hopper, options) == SYLVITE_OK);
    CHECK(fake.launches.at(1).context == fake.launches[0].context + 1000000);
}

TEST_CASE_METHOD(Driver, "the stream's context is used, and the caller's is put back") {
    CUstream_st stream{fake.make_context(a100)};
    const CUcontext current = fake.make_context(hopper);
    options.stream = &stream;
    REQUIRE(multiply(a100, options) == SYLVITE_OK);
    CHECK(fake.launches.at(0).stream == &stream);
    CHECK(fake_contexts() == std::vector{current});
}

TEST_CASE_METHOD(Driver, "a thread with no context borrows the data's primary one") {
    fake_contexts().clear();
    REQUIRE(multiply(a100, options) == SYLVITE_OK);
    CHECK_THAT(choice.variant, StartsWith("sm_80."));
    CHECK((fake_contexts().empty() && fake.retained == 0));
}

TEST_CASE_METHOD(Driver, "what the device can't do is refused before any launch") {
    SECTION("a GPU below sm_80") {
        fake.make_context(turing);
        CHECK(multiply(turing, options) == SYLVITE_UNSUPPORTED);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring("sm_75") && ContainsSubstring("sm_80"));
    }
    SECTION("a variant of another architecture") {
        fake.make_context(a100);
        options.variant = "sm_90a.128x128x64_s6_c2x1_pingpong";
        CHECK(multiply(a100, options) == SYLVITE_UNSUPPORTED);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring("built for sm_90a") && ContainsSubstring("an sm_80"));
    }
    SECTION("data on another device") {
        CHECK(multiply(a100, options) == SYLVITE_INVALID_ARGUMENT);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring("is on device 1") && ContainsSubstring("on device 0"));
    }
    SECTION("a host pointer") {
        const std::vector<uint16_t> host(4);
        CHECK_THROWS_WITH(
            matmul(matrix(hopper, 0, 2, 2), Tensor(host.data(), SYLVITE_BF16, {2, 2}), matrix(hopper, 1, 2, 2)),
            ContainsSubstring("b.data is") && ContainsSubstring("not device memory"));
    }
    CHECK(fake.launches.empty());
}

TEST_CASE_METHOD(Driver, "a failure of any driver call comes back, leaks nothing, and does not last") {
    for (const auto &[failure, status] :
         {std::pair(CUDA_ERROR_UNKNOWN, SYLVITE_DRIVER_ERROR), {CUDA_ERROR_OUT_OF_MEMORY, SYLVITE_OUT_OF_MEMORY}}) {
        fake.failure = failure;
        int failures = 0;
        for (;; failures++) {
            CUstream_st stream{fake.make_context(hopper)};
            fake_contexts().clear();
            options.stream = &stream;
            fake.calls_until_failure = failures;
            const sylvite_status result = multiply(hopper, options, 4100);
            if (fake.calls_until_failure >= 0) break;
            CHECK(result == status);
            CHECK_THAT(sylvite_last_error(),
                       ContainsSubstring(fake.failed_function.substr(0, fake.failed_function.find('_'))));
            CHECK(multiply(hopper, options, 4100) == SYLVITE_OK);
            CHECK((fake.allocations == 0 && fake_contexts().empty()));
        }
        CHECK(failures > 20);
    }
}

TEST_CASE_METHOD(Driver, "a first call does not break a capture") {
    fake.make_context(a10);
    fake.capturing = true;
    CHECK(multiply(a10, options, 4100) == SYLVITE_OK);
    fake.capturing = false;
    CHECK(!fake.capture_broken);
}

TEST_CASE_METHOD(Driver, "a workspace of the size that was asked for needs no allocation") {
    REQUIRE(multiply(hopper, options, 4100) == SYLVITE_OK);
    REQUIRE(choice.scratch_bytes > 0);
    options.workspace = static_cast<char *>(FakeDriver::pointer(hopper, 9)) + 1;
    options.workspace_bytes = choice.scratch_bytes;
    const int before = fake.calls_until_failure;
    REQUIRE(multiply(hopper, options, 4100) == SYLVITE_OK);
    const int with_workspace = before - fake.calls_until_failure;
    options.workspace_bytes = 1;
    REQUIRE(multiply(hopper, options, 4100) == SYLVITE_OK);
    CHECK(before - fake.calls_until_failure == 2 * with_workspace + 2); // One allocation for each operand.
}

TEST_CASE_METHOD(Driver, "threads that share a context load each kernel once") {
    const CUcontext context = fake_contexts().back();
    const int modules = fake.modules;
    std::atomic<int> succeeded = 0;
    {
        std::vector<std::jthread> threads(8);
        for (std::jthread &thread : threads) {
            thread = std::jthread([&] {
                fake_contexts() = {context};
                for (int i = 0; i < 100; i++) succeeded += multiply(hopper, {}) == SYLVITE_OK ? 1 : 0;
            });
        }
    }
    CHECK((succeeded == 800 && fake.launches.size() == 800));
    CHECK(fake.modules == modules + 1);
}

TEST_CASE_METHOD(Driver, "the choice can be asked for, forced and logged") {
    Device device;
    check(sylvite_get_device(hopper, &device));
    options.dry_run = &device;
    REQUIRE(multiply(hopper, options) == SYLVITE_OK);
    const std::string predicted = choice.variant;
    CHECK(fake.launches.empty());

    std::vector<std::string> lines;
    sylvite_set_log([](const char *line, void *to) { static_cast<std::vector<std::string> *>(to)->emplace_back(line); },
                    &lines);
    options.dry_run = nullptr;
    CHECK(multiply(hopper, options) == SYLVITE_OK);
    options.variant = "sm_80.128x128x32_s4_w2x2";
    CHECK(multiply(hopper, options) == SYLVITE_OK);
    sylvite_set_log(nullptr, nullptr);
    REQUIRE(lines.size() == 2);
    CHECK_THAT(lines[0], ContainsSubstring(predicted) && ContainsSubstring("4096x4096x4096"));
    CHECK(fake.launches.at(1).kernel == "sylvite_matmul_bf16_bf16_128x128x32_s4_w2x2");
}

} // namespace
} // namespace sylvite
