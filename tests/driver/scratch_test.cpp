#include "tests/driver/fixture.h"

#include <catch2/generators/catch_generators.hpp>

#include <cmath>
#include <random>
#include <utility>

namespace sylvite::fake {
namespace {

constexpr int64_t unaligned_k = 4100;

TEST_CASE_METHOD(Driver, "a workspace of the size that was asked for needs no allocation") {
    REQUIRE(multiply(hopper, options, unaligned_k) == SYLVITE_OK);
    REQUIRE(choice.scratch_bytes > 0);
    options.workspace = static_cast<char *>(FakeDriver::pointer(hopper, 9)) + 1;
    options.workspace_bytes = choice.scratch_bytes;
    const size_t before = fake.pooled_bytes;
    REQUIRE(multiply(hopper, options, unaligned_k) == SYLVITE_OK);
    CHECK(fake.pooled_bytes == before);
    options.workspace_bytes = 1;
    REQUIRE(multiply(hopper, options, unaligned_k) == SYLVITE_OK);
    CHECK(fake.pooled_bytes == before + size_t{2} * 4096 * 4160 * 2);
}

TEST_CASE_METHOD(Driver, "a caller's allocator takes the pool's place, and what it gives is checked") {
    struct Allocator {
        void *memory = static_cast<char *>(FakeDriver::pointer(hopper, 9)) + 1;
        size_t bytes = 0;
    } allocator;
    options.allocate_data = &allocator;
    options.allocate = [](size_t bytes, void *data) {
        static_cast<Allocator *>(data)->bytes += bytes;
        return static_cast<Allocator *>(data)->memory;
    };
    const size_t before = fake.pooled_bytes;
    REQUIRE(multiply(hopper, options) == SYLVITE_OK);
    CHECK(allocator.bytes == 0);
    REQUIRE(multiply(hopper, options, unaligned_k) == SYLVITE_OK);
    CHECK((allocator.bytes >= choice.scratch_bytes && fake.pooled_bytes == before));

    fake.launches.clear();
    const auto refuses = [&](void *memory, sylvite_status status, const char *message) {
        allocator.memory = memory;
        CHECK(multiply(hopper, options, unaligned_k) == status);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring(message));
    };
    refuses(nullptr, SYLVITE_OUT_OF_MEMORY, "options.allocate gave NULL");
    refuses(&allocator, SYLVITE_INVALID_ARGUMENT, "not device memory");
    refuses(FakeDriver::pointer(a100, 9), SYLVITE_INVALID_ARGUMENT, "memory on device 1");
    CHECK(fake.launches.empty());

    // A program of the first release has no such member.
    options.struct_size = 64;
    CHECK(multiply(hopper, options, unaligned_k) == SYLVITE_OK);
    options.struct_size = 72;
    refuses(nullptr, SYLVITE_INVALID_ARGUMENT, "options.struct_size is 72");
}

TEST_CASE_METHOD(Driver, "with no memory pools, blocks are used again once that is safe") {
    // A context that can't use its device's pool; and a device with none, which no other test has given one.
    const int ordinal = GENERATE(hopper, b300);
    if (ordinal == hopper) fake.pool_result = CUDA_ERROR_NOT_SUPPORTED;
    fake.has_pools = ordinal == hopper;
    CUstream_st first{fake.make_context(ordinal)}, second = first, captured{first.context, true};
    const auto new_blocks_on = [&](CUstream_st &stream) {
        const int before = fake.plain_allocations;
        options.stream = &stream;
        CHECK(multiply(ordinal, options, unaligned_k) == SYLVITE_OK);
        return fake.plain_allocations - before;
    };
    fake.capturing = true;
    fake.are_events_done = false;
    CHECK(new_blocks_on(first) == 2);
    CHECK(new_blocks_on(first) == 0);
    CHECK(new_blocks_on(second) == 2);
    CHECK(new_blocks_on(captured) == 2);
    CHECK(new_blocks_on(captured) == 0);
    fake.are_events_done = true;
    CUstream_st other_graph = captured, third_graph = captured;
    CHECK(new_blocks_on(other_graph) == 0);
    CHECK(new_blocks_on(third_graph) == 0);
    CHECK(new_blocks_on(first) == 2); // The graphs hold all six.
    for (const auto &[release, block] : std::exchange(fake.graph_objects, {})) release(block);
    CUstream_st last_graph = captured;
    CHECK(new_blocks_on(last_graph) + new_blocks_on(captured) == 0);
    CHECK(!fake.capture_broken);
}

TEST_CASE_METHOD(Driver, "scratch memory is bounded, whatever the sizes") {
    constexpr size_t most_bytes = size_t{160} << 20;
    Device device;
    check(sylvite_get_device(hopper, &device));
    options.dry_run = &device;
    matmul(matrix(hopper, 0, 40000000, 3), matrix(hopper, 1, 3, 3), matrix(hopper, 2, 40000000, 3), options);
    CHECK(choice.scratch_bytes <= size_t{65} << 20);

    std::mt19937 random(1);
    const auto size = [&](double bits) {
        return static_cast<int64_t>(std::exp2(std::uniform_real_distribution<double>(0, bits)(random)));
    };
    const auto tensor = [](int index, std::initializer_list<int64_t> shape) {
        return Tensor(static_cast<char *>(FakeDriver::pointer(hopper, index)) + 2, SYLVITE_BF16, shape);
    };
    for (int tried = 0; tried < 200;) {
        const int64_t batches = size(20), m = size(24), n = size(24), k = size(16);
        const double side = static_cast<double>(m + n);
        if (static_cast<double>(batches) * std::max(side * static_cast<double>(k), side * side / 4) > 1e10) continue;
        CAPTURE(batches, m, n, k);
        options.batch_invariant = tried++ % 2 == 0;
        matmul(tensor(0, {batches, m, k}), tensor(1, {batches, k, n}), tensor(2, {batches, m, n}), options);
        CHECK(choice.scratch_bytes <= most_bytes);
        softmax(tensor(0, {batches, k, m}), 1, tensor(1, {batches, k, m}), options);
        CHECK(choice.scratch_bytes <= most_bytes);
    }
}

} // namespace
} // namespace sylvite::fake
