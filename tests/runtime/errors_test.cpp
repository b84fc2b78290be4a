#include "runtime/tensor.h"
#include "tests/runtime/support.h"

#include <set>

namespace sylvite::oracle {
namespace {

TEST_CASE("bad arguments are named, with their value and the rule, and nothing is written") {
    const Array a_array = constant(SYLVITE_BF16, {4, 8}, SYLVITE_HOST, 1),
                b_array = constant(SYLVITE_BF16, {8, 6}, SYLVITE_HOST, 1);
    Array out_array(SYLVITE_BF16, {4, 6}, SYLVITE_HOST);
    Tensor a = a_array.tensor(), b = b_array.tensor(), out = out_array.tensor();
    Options options;
    const auto refuses = [&](const char *message, sylvite_status status = SYLVITE_INVALID_ARGUMENT) {
        CHECK(sylvite_matmul(&a, &b, &out, &options) == status);
        CHECK_THAT(sylvite_last_error(), ContainsSubstring(message));
        CHECK(out_array.mismatch(Values(24, NAN)).empty());
        std::tie(a, b, out, options) = std::tuple(a_array.tensor(), b_array.tensor(), out_array.tensor(), Options());
    };
    b.type = SYLVITE_F16;
    refuses("b.type is f16, but must be bf16");
    a.type = 99;
    refuses("a.type is 99");
    b.shape[0] = 7;
    refuses("b.shape is [7, 6], but b must have 8 rows");
    out.shape[1] = 5;
    refuses("out.shape is [4, 5], but must be [4, 6]");
    a.shape[0] = -1;
    refuses("a.shape[0] is -1");
    a.shape[0] = INT32_MAX;
    refuses("but the limit is", SYLVITE_UNSUPPORTED);
    a.strides[0] = INT64_MIN;
    refuses("a.strides[0] is", SYLVITE_UNSUPPORTED);
    a.rank = 9;
    refuses("a.rank is 9");
    a.data = nullptr;
    refuses("a.data is NULL");
    a.data = static_cast<char *>(a.data) + 1;
    refuses("must be a multiple of 2");
    b.memory = SYLVITE_DEVICE;
    refuses("b.memory differs from a.memory");
    out.strides[0] = 3;
    refuses("an output's elements must be distinct");
    out.data = a.data;
    refuses("overlaps a");
    out.struct_size = 0;
    refuses("out.struct_size is 0");
    options.variant = "%s%n";
    refuses("options.variant is \"%s%n\"");
    CHECK(sylvite_matmul(&a, nullptr, &out, nullptr) == SYLVITE_INVALID_ARGUMENT);

    CHECK_THROWS_WITH(linear(a, b.transposed(), {}, 9, {}, out), ContainsSubstring("activation is 9"));
    CHECK_THROWS_WITH(softmax(a, 2, a), ContainsSubstring("dim is 2, but must be from -2 to 1"));
    CHECK_THROWS_WITH(rms_norm(a, NAN, a), ContainsSubstring("eps is nan"));
    CHECK_THROWS_WITH(reduce(a, SYLVITE_SUM, 0, out), ContainsSubstring("with dimension 0 left out"));
    const Array scales = constant(SYLVITE_F32, {3, 1}, SYLVITE_HOST, 1);
    b.type = SYLVITE_E4M3;
    CHECK_THROWS_WITH(scaled_mm(a, b, scales.tensor(), {}, out),
                      ContainsSubstring("scale_a.shape is [3, 1], but must be one element, [4, 1] by row"));
}

TEST_CASE("a vector of scales is never taken for blocks") {
    constexpr int64_t n = 192, k = 16;
    const Array codes = constant(SYLVITE_E4M3, {n, k}, SYLVITE_HOST, 1);
    Array two(SYLVITE_F32, {2}, SYLVITE_HOST), out(SYLVITE_BF16, {n, n}, SYLVITE_HOST),
        widened(SYLVITE_BF16, {n, k}, SYLVITE_HOST);
    two.fill(Values{1, 2});
    const Tensor a = codes.tensor(), vector = two.tensor();
    const auto is_refused = ContainsSubstring("by 128x128 block; scales by block need both their dimensions");
    CHECK_THROWS_WITH(scaled_mm(a, a.transposed(), {}, vector, out.tensor()), is_refused);
    CHECK_THROWS_WITH(scaled_mm(a, a.transposed(), vector, {}, out.tensor()), is_refused);
    CHECK_THROWS_WITH(gated_linear(a, a, a, SYLVITE_SILU, out.tensor(), {{}, {}, {}, vector, vector}), is_refused);
    CHECK_THROWS_WITH(dequantize(a, vector, widened.tensor()), is_refused);

    scaled_mm(a, a.transposed(), {}, Tensor(vector.data, SYLVITE_F32, {1, 2}, SYLVITE_HOST), out.tensor());
    Values expected(n * n);
    for (int64_t i = 0; i < n * n; i++) expected[i] = i % n < 128 ? k : 2 * k;
    CHECK(out.mismatch(expected).empty());
}

TEST_CASE("a gated layer with an FP8 output refuses what it has no kernel for, and writes nothing") {
    const Array codes = constant(SYLVITE_E4M3, {4, 8}, SYLVITE_HOST, 1),
                ones = constant(SYLVITE_F32, {4}, SYLVITE_HOST, 1);
    Array values_array(SYLVITE_E4M3, {4, 4}, SYLVITE_HOST), scales_array(SYLVITE_F32, {4, 1}, SYLVITE_HOST),
        wide(SYLVITE_BF16, {4, 8}, SYLVITE_HOST);
    const Tensor w = codes.tensor(), values = values_array.tensor(), scales = scales_array.tensor(),
                 row = ones.tensor();
    const auto refuses = [&](const char *message, const Tensor &x, const Tensor &out, const Tensor &out_scales,
                             const GatedLinearExtras &extras = {}) {
        CHECK_THROWS_WITH(gated_linear_quantize(x, w, w, SYLVITE_SILU, out, out_scales, extras),
                          ContainsSubstring(message));
        CHECK(values_array.mismatch(Values(16, NAN)).empty());
        CHECK(scales_array.mismatch(Values(4, NAN)).empty());
    };
    refuses("x.type is bf16, but must be e4m3 or e5m2", wide.tensor(), values, scales);
    refuses("out.type is bf16, but must be e4m3 or e5m2", w, wide.tensor(), scales);
    refuses("scales.shape is [1, 4], but must be [4, 1]", w, values, scales.transposed());
    refuses("gate_bias.type is f32, but must be bf16", w, values, scales, {row, row, {}, {}, {}});
    refuses("scale_gate.shape is [4], but for an FP8 output", w, values, scales, {{}, {}, {}, row, row});
    refuses("overlaps scale_x", w, values, scales, {{}, {}, scales, {}, {}});
}

TEST_CASE("overlap is found exactly") {
    std::mt19937 random(1);
    const auto draw = [&](std::multiset<int64_t> &bytes) {
        const auto below = [&](int count) { return static_cast<int64_t>(random() % count); };
        Tensor t(reinterpret_cast<void *>(4096 + 2 * below(40)), SYLVITE_BF16,
                 {1 + below(3), 1 + below(4), 1 + below(4)});
        for (int d = 0; d < 3; d++) t.strides[d] = below(25) - 12;
        for (int64_t i = 0; i < runtime::element_count(t); i++) {
            const int64_t offset = i % t.shape[0] * t.strides[0] + i / t.shape[0] % t.shape[1] * t.strides[1] +
                                   i / t.shape[0] / t.shape[1] * t.strides[2];
            bytes.insert(reinterpret_cast<int64_t>(t.data) + 2 * offset);
        }
        return t;
    };
    for (int i = 0; i < 5000; i++) {
        std::multiset<int64_t> of_a, of_b;
        const Tensor a = draw(of_a), b = draw(of_b);
        REQUIRE(runtime::may_overlap(a, b) ==
                std::ranges::any_of(of_a, [&](int64_t byte) { return of_b.contains(byte); }));
        REQUIRE(runtime::may_overlap_itself(a) == (std::ranges::adjacent_find(of_a) != of_a.end()));
    }
}

} // namespace
} // namespace sylvite::oracle
