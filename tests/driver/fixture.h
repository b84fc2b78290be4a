// What the tests against the fake driver start from.
#pragma once
#include "tests/driver/fake_driver.h"

#include <sylvite/sylvite.hpp>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::fake {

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
        fake.has_pools = fake.are_events_done = true;
        fake.capturing = fake.capture_broken = false;
        fake.pool_result = fake.load_result = CUDA_SUCCESS;
        fake.free_bytes = size_t{1} << 36;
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

} // namespace sylvite::fake
