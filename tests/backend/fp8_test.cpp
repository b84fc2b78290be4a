#include "backend/algorithm/builtins.h"

#include <sylvite/fp8.h>

#include <catch2/catch_test_macros.hpp>

#include <array>
#include <cmath>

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

TEST_CASE("the MXFP4 helpers run under stock Halide") {
    const Var i;
    Func table;
    const Expr code = cast<uint8_t>(i);
    table(i) = {decode_e2m1(code), decode_e8m0(code), encode_e2m1(decode_e2m1(code))};
    const Realization results = table.vectorize(i, 8).realize({256});
    const Buffer<float> elements = results[0], scales = results[1];
    const Buffer<uint8_t> round_trip = results[2];
    constexpr std::array sizes = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    for (int byte = 0; byte < 256; byte++) {
        CHECK(std::abs(elements(byte)) == sizes.at(byte % 8));
        CHECK(std::signbit(elements(byte)) == (byte % 16 >= 8));
        CHECK(round_trip(byte) == byte % 16);
        CHECK((byte == 255 ? std::isnan(scales(byte)) : scales(byte) == std::ldexp(1.0F, byte - 127)));
    }

    std::array values = {0.25F, 0.26F, 0.75F, 1.25F, 1.75F, 2.5F, 3.5F, 5.0F, 5.1F, -100.0F, INFINITY, -NAN};
    constexpr std::array expected = {0, 1, 2, 2, 4, 4, 6, 6, 7, 15, 7, 7};
    Func encoded;
    encoded(i) = encode_e2m1(Buffer<float>(values.data(), values.size())(i));
    const Buffer<uint8_t> codes = encoded.realize({values.size()});
    for (int at = 0; at < codes.width(); at++) CHECK(codes(at) == expected.at(at));
}

} // namespace
} // namespace sylvite::backend
