// 4-bit weights as checkpoints hold them, against values that are worked out by hand.
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

Array row_of(sylvite_type type, const Values &values, sylvite_memory memory) {
    Array array(type, {1, std::ssize(values)}, memory);
    array.fill(values);
    return array;
}

/// The product of `x` and a weight of one row.
Values times_row(const Array &x, const FourBitWeight &weight) {
    Array out(x.tensor().type, {x.tensor().shape[0], 1}, x.tensor().memory);
    linear_4bit(x.tensor(), weight, {}, SYLVITE_IDENTITY, {}, out.tensor());
    return out.values();
}

TEST_ON_BOTH(partial_group, "a row's last group of 4-bit weights may be partial") {
    for (const sylvite_type type : halves) {
        const Array ones = constant(SYLVITE_U8, {1, 24}, memory, 0x99), scales = row_of(type, {1, 2}, memory);
        CHECK(times_row(constant(type, {1, 48}, memory, 1), {ones.tensor(), scales.tensor(), {}, 32}) == Values{64});
    }
}

TEST_ON_BOTH(nibble_order, "a word of 4-bit weights is read from its lowest nibble") {
    Array word = row_of(SYLVITE_U32, {0x76543210}, memory), identity(SYLVITE_BF16, {8, 8}, memory);
    identity.fill([](int64_t i) { return i % 9 == 0 ? 1 : 0; });
    const Tensor codes(word.tensor().data, SYLVITE_U8, {1, 4}, memory);
    const Array one = row_of(SYLVITE_BF16, {1}, memory), zero = row_of(SYLVITE_U8, {0}, memory),
                e8m0_one = row_of(SYLVITE_U8, {127}, memory);
    CHECK(times_row(identity, {codes, one.tensor(), zero.tensor(), 32}) == Values{0, 1, 2, 3, 4, 5, 6, 7});
    CHECK(times_row(identity, {codes, one.tensor(), {}, 32}) == Values{-8, -7, -6, -5, -4, -3, -2, -1});
    CHECK(times_row(identity, {codes, e8m0_one.tensor(), {}, 32}) == Values{0, 0.5, 1, 1.5, 2, 3, 4, 6});
}

TEST_ON_BOTH(e8m0_ends, "MXFP4's scales run from 2^-127 to 2^127, and then NaN") {
    const auto product = [&](double x, int byte, int scale) {
        const Array codes = constant(SYLVITE_U8, {1, 16}, memory, byte),
                    scales = constant(SYLVITE_U8, {1, 1}, memory, scale);
        return times_row(constant(SYLVITE_BF16, {1, 32}, memory, x), {codes.tensor(), scales.tensor(), {}, 32})[0];
    };
    constexpr int fours = 0x66, one_halves = 0x11;
    CHECK(product(0x1p120, fours, 0) == 1);
    CHECK(product(0x1p120, one_halves, 0) == 0.125);
    CHECK(product(0x1p-120, one_halves, 254) == 2048);
    CHECK(product(1, fours, 254) == INFINITY);
    CHECK(std::isnan(product(0x1p120, fours, 255)));
    CHECK(std::isnan(product(1, 0, 255)));
}

TEST_ON_BOTH(known_codes, "the 4-bit quantizers round to nearest even, and clamp") {
    Array codes(SYLVITE_U8, {1, 3}, memory), scale(SYLVITE_BF16, {1, 1}, memory), byte(SYLVITE_U8, {1, 1}, memory);
    const auto quantize_row = [&](const Values &x, const Array &scales, const OptionalTensor &zeros) {
        quantize_4bit(row_of(SYLVITE_F32, x, memory).tensor(), {codes.tensor(), scales.tensor(), zeros, 32});
        return codes.values();
    };
    CHECK(quantize_row({15, -15, 1, 3, -2}, scale, {}) == Values{0x0f, 0xa8, 0x07});
    CHECK(scale.values() == Values{2});
    CHECK(quantize_row({-1.5, 6, 0, 0.75, 1}, scale, byte.tensor()) == Values{0xf0, 0x53, 0x05});
    CHECK(std::pair(scale.values(), byte.values()) == std::pair(Values{0.5}, Values{3}));
    CHECK(quantize_row({15, -1, 10, 0.5, 5}, byte, {}) == Values{0x97, 0x06, 0x04});
    CHECK(byte.values() == Values{128});
}

TEST_ON_BOTH(residual_in_place, "linear_4bit's residual may be its output") {
    const Array x = constant(SYLVITE_BF16, {3, 64}, memory, 1), ones = constant(SYLVITE_U8, {40, 32}, memory, 0x99),
                scales = constant(SYLVITE_BF16, {40, 1}, memory, 0.5);
    Array out = constant(SYLVITE_BF16, {3, 40}, memory, 5);
    linear_4bit(x.tensor(), {ones.tensor(), scales.tensor(), {}, 64}, {}, SYLVITE_IDENTITY, out.tensor(), out.tensor());
    CHECK_THAT(out.mismatch(Values(120, 37)), Equals(""));
}

TEST_CASE("a bad 4-bit weight is named, with its value and the rule, and nothing is written") {
    const Array x_array = constant(SYLVITE_BF16, {4, 192}, SYLVITE_HOST, 1);
    Array codes(SYLVITE_U8, {4, 96}, SYLVITE_HOST), scales(SYLVITE_BF16, {4, 3}, SYLVITE_HOST),
        bytes(SYLVITE_U8, {4, 6}, SYLVITE_HOST), out(SYLVITE_BF16, {4, 4}, SYLVITE_HOST);
    out.fill(Values(16, 7));
    const FourBitWeight good{codes.tensor(), scales.tensor(), {}, 64}, mxfp4{codes.tensor(), bytes.tensor(), {}, 32};
    Tensor x = x_array.tensor();
    FourBitWeight w = good;
    const auto layer = [&] { linear_4bit(x, w, {}, SYLVITE_IDENTITY, {}, out.tensor()); };
    const auto gated = [&] { gated_linear_4bit(x, good, w, {}, {}, SYLVITE_SILU, out.tensor()); };
    const auto quantizer = [&] { quantize_4bit(x, w); };
    const auto refuses = [&](const std::function<void()> &call, const char *message) {
        CHECK_THROWS_WITH(call(), ContainsSubstring(message));
        CHECK_THAT(out.mismatch(Values(16, 7)) + codes.mismatch(Values(384, 255)) + scales.mismatch(Values(12, NAN)),
                   Equals(""));
        std::tie(x, w) = std::pair(x_array.tensor(), good);
    };
    w.codes.type = SYLVITE_I32;
    refuses(layer, "weight.codes.type is i32, but must be u8");
    w.codes.shape[1] = 95;
    refuses(layer, "weight.codes.shape is [4, 95], but must be [4, 96]");
    w.scales.type = SYLVITE_F32;
    refuses(layer, "weight.scales.type is f32, but must be bf16 or f16 or u8");
    for (const int64_t size : {0, -64, 16, 96}) {
        w.group_size = size;
        refuses(layer, "but must be a power of two from 32, or cover a whole row of 192");
    }
    w.group_size = 128;
    refuses(layer, "weight.scales.shape is [4, 3], but must be [4, 2]");
    w.zeros = bytes.tensor();
    refuses(layer, "weight.zeros.shape is [4, 6], but must be [4, 3]");
    w.zeros = scales.tensor();
    refuses(layer, "weight.zeros.type is bf16, but must be u8");
    x.type = SYLVITE_F16;
    refuses(layer, "x.type is f16, but must be bf16, as the scales' is");
    w.scales = bytes.tensor();
    refuses(layer, "weight.group_size is 64, but must be 32 for MXFP4");
    w = mxfp4;
    w.zeros = bytes.tensor();
    refuses(layer, "weight.zeros is given, but MXFP4 has none");

    w = mxfp4;
    refuses(gated, "up.scales.type is u8, but must be bf16, as the gate's is");
    w.group_size = 128;
    w.scales.shape[1] = 2;
    refuses(gated, "up.group_size is 128, but must be 64");
    w.zeros = bytes.tensor();
    w.zeros->shape[1] = 3;
    refuses(gated, "gate.zeros is NULL, but is required, since up.zeros is given");

    x.shape[0] = 3;
    refuses(quantizer, "out.codes.shape is [4, 96], but must be [3, 96]");
    w.codes.data = x.data;
    refuses(quantizer, "overlaps x");
    CHECK(sylvite_quantize_4bit(&x, nullptr, nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("out is NULL"));
}

} // namespace
} // namespace sylvite::oracle
