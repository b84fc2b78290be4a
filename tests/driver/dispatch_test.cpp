#include "tests/driver/fixture.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

namespace sylvite::fake {
namespace {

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

TEST_CASE("a driver that is too old is told so") {
    fake_driver().version = 12080;
    Device device;
    const sylvite_status status = sylvite_get_device(0, &device);
    fake_driver().version = CUDA_VERSION;
    if (status == SYLVITE_OK) SKIP("an earlier test in this process opened the driver");
    CHECK(status == SYLVITE_NO_DEVICE);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("supports CUDA 12.8, but Sylvite needs 13.0 or later"));
}

TEST_CASE_METHOD(Driver, "a kernel that can't be loaded gets its cause") {
    fake.load_result = CUDA_ERROR_INVALID_IMAGE;
    CHECK(multiply(hopper, options) == SYLVITE_DRIVER_ERROR);
    fake.free_bytes = 1 << 20;
    CHECK(multiply(hopper, options) == SYLVITE_OUT_OF_MEMORY);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("out of memory") && ContainsSubstring("load the kernel"));
    fake.load_result = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    CHECK(multiply(hopper, options) == SYLVITE_UNSUPPORTED);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("update the driver"));
    fake.load_result = CUDA_SUCCESS;
    CHECK(multiply(hopper, options) == SYLVITE_OK);
}

TEST_CASE_METHOD(Driver, "a green context gets plans that fit its multiprocessors and its clusters") {
    for (const auto &[multiprocessors, largest_cluster] : {std::pair(2U, 2U), {40U, 2U}, {16U, 8U}}) {
        const CUcontext context = fake.make_context(hopper);
        context->multiprocessors = multiprocessors;
        context->largest_cluster = largest_cluster;
        REQUIRE(multiply(hopper, options) == SYLVITE_OK);
        CHECK(fake.launches.back().blocks == multiprocessors);
        for (const bool is_invariant : {false, true}) {
            options.batch_invariant = is_invariant;
            for (int64_t m = 1; m <= 256; m *= 2) {
                for (const int64_t n : {64, 512, 32768, 131072}) {
                    CHECK_NOTHROW(softmax(matrix(hopper, 0, m, n), -1, matrix(hopper, 1, m, n), options));
                    CHECK_NOTHROW(matmul(matrix(hopper, 0, m, 65536), matrix(hopper, 1, n, 65536).transposed(),
                                         matrix(hopper, 2, m, n), options));
                }
            }
        }
        options.batch_invariant = false;
    }
}

TEST_CASE_METHOD(Driver, "the map of a small tensor is mended on Blackwell") {
    if (fake.version > 13010) SKIP("later drivers need no mending");
    constexpr cuuint64_t untouched = ~0ULL, mended = ~(1ULL << 21);
    for (const auto &[ordinal, of_small] : {std::pair(hopper, untouched), {rtx_5090, mended}}) {
        fake.make_context(ordinal);
        // The operands span 128 KB less one row, and 128 KB.
        matmul(matrix(ordinal, 0, 255, 256), matrix(ordinal, 1, 256, 256).transposed(), matrix(ordinal, 2, 255, 256));
        const auto launch = std::ranges::find_if(fake.launches, [](const auto &l) { return !l.map_words.empty(); });
        REQUIRE(launch != fake.launches.end());
        CHECK(launch->map_words.at(0) == of_small);
        CHECK(launch->map_words.at(1) == untouched);
        fake.launches.clear();
    }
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

TEST_CASE_METHOD(Driver, "a long product's blocks don't pair up, if each could have a multiprocessor") {
    Device device;
    REQUIRE(sylvite_get_device(hopper, &device) == SYLVITE_OK);
    const auto is_alone = [&](int64_t n, int64_t k) {
        matmul(matrix(hopper, 0, 1, k), matrix(hopper, 1, n, k).transposed(), matrix(hopper, 2, 1, n), options);
        CHECK_THAT(choice.variant, ContainsSubstring("32x64x64_s8_swap"));
        const FakeLaunch &launch = fake.launches.back();
        CHECK(launch.shared_bytes <= launch.shared_limit);
        return std::cmp_greater(2 * launch.shared_bytes, device.shared_bytes);
    };
    CHECK(is_alone(8192, 28672));
    CHECK_FALSE(is_alone(16384, 28672));
    CHECK_FALSE(is_alone(8192, 1024));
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
} // namespace sylvite::fake
