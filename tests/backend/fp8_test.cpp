#include "backend/algorithm/builtins.h"

#include <sylvite/fp8.h>

#include <catch2/catch_test_macros.hpp>

namespace sylvite::backend {
namespace {

TEST_CASE("the FP8 helpers are recognised, under strict_float too") {
    const Expr code = variable("code", UInt(8)), value = variable("value", Float(32));
    CHECK(decoded_format(mark_builtins(decode_e4m3(code))) == "e4m3");
    CHECK(decoded_format(mark_builtins(strict_float(decode_e5m2(code + 1)))) == "e5m2");
    CHECK(encoded_format(mark_builtins(encode_e5m2(value * value))) == "e5m2");
    CHECK(encoded_format(mark_builtins(strict_float(encode_e4m3(decode_e5m2(code))))) == "e4m3");
    CHECK_THROWS(decode_e4m3(value));
}

TEST_CASE("the FP8 helpers run under stock Halide") {
    const Var i;
    Func round_trip;
    round_trip(i) = {encode_e4m3(decode_e4m3(cast<uint8_t>(i))), encode_e5m2(decode_e5m2(cast<uint8_t>(i)))};
    const Realization codes = round_trip.vectorize(i, 8).realize({256});
    const Buffer<uint8_t> e4m3 = codes[0], e5m2 = codes[1];
    for (int code = 0; code < 256; code++) {
        const int size = code & 0x7f;
        CHECK(e4m3(code) == (size == 0x7f ? 0x7f : code));
        CHECK(e5m2(code) == (size > 0x7c ? 0x7f : size == 0x7c ? code - 1 : code));
    }
}

} // namespace
} // namespace sylvite::backend
