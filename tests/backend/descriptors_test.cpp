// The expected values are what CUTLASS's make_instr_desc and make_umma_desc give (commit 7107b0553).
#include "abi/contraction_params.h"
#include "abi/descriptors.h"

#include <catch2/catch_test_macros.hpp>

#include <random>

namespace sylvite::abi {
namespace {

TEST_CASE("tcgen05's instruction descriptors are CUTLASS's") {
    constexpr bool bf16 = true, f16 = false, e5m2 = true, e4m3 = false;
    CHECK(multiply_descriptor(128, 256, {bf16, false}, {bf16, false}) == 0x08400490);
    CHECK(multiply_descriptor(256, 256, {bf16, false}, {bf16, true}) == 0x10410490);
    CHECK(multiply_descriptor(128, 64, {f16, true}, {f16, false}) == 0x08108010);
    CHECK(multiply_descriptor(256, 128, {e4m3, false}, {e4m3, false}) == 0x10200010);
    CHECK(multiply_descriptor(128, 32, {e4m3, false}, {e5m2, false}) == 0x08080410);
    CHECK(multiply_descriptor(128, 128, {e5m2, false}, {e4m3, false}) == 0x08200090);
}

TEST_CASE("and so are its descriptors of tiles") {
    CHECK(tcgen05_tile_descriptor(0, false) == 0x4000404000010000);
    CHECK(tcgen05_tile_descriptor(0, true) == 0x4000404002000000);
    CHECK((slice_step(false) * 16 == 32 && slice_step(true) * 16 == 2048));
    // A block's rank in its cluster lies in an address's high bits, and is left out.
    CHECK(tcgen05_tile_descriptor(0x01030400, false) == 0x4000404000013040);
}

TEST_CASE("a Divisor divides every number below 2^27") {
    constexpr unsigned limit = 1U << 27;
    std::minstd_rand random(1);
    int wrong = 0;
    for (int i = 0; i < 100000; i++) {
        const unsigned value = 1 + random() % (limit >> random() % 27), multiple = (limit - 1) / value * value;
        for (const unsigned number : {0U, value - 1, limit - 1, multiple, multiple - (multiple > 0 ? 1 : 0)})
            wrong += Divisor::of(value).divide(number) == number / value ? 0 : 1;
    }
    CHECK(wrong == 0);
}

} // namespace
} // namespace sylvite::abi
