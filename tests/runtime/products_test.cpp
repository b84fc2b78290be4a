// Inputs that matrix libraries often get wrong.
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_ON_BOTH(odd_fp8_sizes, "FP8 sizes need not be multiples of 16") {
    for (const auto &[n, k, type] : {std::tuple(15, 32, SYLVITE_BF16), {16, 3420, SYLVITE_F32}}) {
        const Array a = constant(SYLVITE_E4M3, {2, k}, memory, 1), b = constant(SYLVITE_E4M3, {n, k}, memory, 1);
        Array out(type, {2, n}, memory, {.align = 1});
        scaled_mm(a.tensor(), b.tensor().transposed(), {}, {}, out.tensor());
        CHECK_THAT(out.mismatch(Values(out.size(), k)), Equals(""));
    }
}

TEST_ON_BOTH(partial_block, "a partial block of scales counts") {
    AnyCall call = product_in("fp8-block", 1, 576, 1024);
    call.as<Product>()->out_type = SYLVITE_F32;
    CHECK_THAT(verify({call}, memory), Equals(""));
}

TEST_ON_BOTH(result_scale, "the result scale multiplies, and amax comes before it") {
    const Array ones = constant(SYLVITE_E4M3, {16, 16}, memory, 1), half = constant(SYLVITE_F32, {1}, memory, 0.5);
    Array out(SYLVITE_E4M3, {16, 16}, memory), amax(SYLVITE_F32, {1}, memory);
    scaled_mm(ones.tensor(), ones.tensor(), {}, {}, out.tensor(), {{}, half.tensor(), amax.tensor(), false});
    CHECK_THAT(out.mismatch(Values(256, 8)) + amax.mismatch({16}), Equals(""));
}

TEST_ON_BOTH(empty_sizes, "empty sizes, with null data and scales of -inf") {
    for (const auto &[m, n, k] : {std::array<int64_t, 3>{0, 5, 7}, {3, 0, 7}, {3, 5, 0}, {0, 0, 0}}) {
        const Array scale = constant(SYLVITE_F32, {1}, memory, -INFINITY),
                    bias = constant(SYLVITE_BF16, {n}, memory, 2);
        const Array a8 = constant(SYLVITE_E4M3, {m, k}, memory, 1), b8 = constant(SYLVITE_E4M3, {k, n}, memory, 1);
        const Array a = constant(SYLVITE_BF16, {m, k}, memory, 1), b = constant(SYLVITE_BF16, {n, k}, memory, 1);
        Array scaled(SYLVITE_BF16, {m, n}, memory), plain(SYLVITE_BF16, {m, n}, memory),
            biased(SYLVITE_BF16, {m, n}, memory), amax(SYLVITE_F32, {}, memory);
        scaled_mm(a8.tensor(), b8.tensor(), scale.tensor(), scale.tensor(), scaled.tensor(),
                  {bias.tensor(), {}, amax.tensor(), false});
        matmul(a.tensor(), b.tensor().transposed(), plain.tensor());
        linear(a.tensor(), b.tensor(), bias.tensor(), SYLVITE_RELU, {}, biased.tensor());
        CHECK_THAT(scaled.mismatch(Values(m * n, 2)) + plain.mismatch(Values(m * n, 0)) +
                       biased.mismatch(Values(m * n, 2)),
                   Equals(""));
        CHECK_THAT(amax.mismatch({m * n > 0 ? 2.0 : 0.0}), Equals(""));
    }
}

TEST_ON_BOTH(windows, "windows of one array can be operands and output") {
    constexpr int64_t side = 512, whole = 1024;
    Array array = integers(SYLVITE_BF16, {whole, whole}, memory, -2, 2);
    Values expected = array.values();
    const auto window = [&](int64_t row, int64_t column) {
        Tensor view = array.tensor();
        view.data = static_cast<uint16_t *>(view.data) + row * whole + column;
        view.shape[0] = view.shape[1] = side;
        return view;
    };
    matmul(window(0, 0), window(side, 256), window(0, side));
    for (int64_t i = 0; i < side * side; i++) {
        const double *a = &expected[i / side * whole], *b = &expected[side * whole + 256 + i % side];
        double sum = 0;
        for (int64_t k = 0; k < side; k++) sum += a[k] * b[k * whole];
        expected[i / side * whole + side + i % side] = sum;
    }
    CHECK_THAT(array.mismatch(expected), Equals(""));
    CHECK_THROWS_WITH(matmul(window(0, 0), window(side, 0), window(0, side - 1)), ContainsSubstring("overlaps a"));
}

TEST_ON_BOTH(tiny_batches, "more tiny or thin products than the GPU has warps need no scratch memory") {
    for (const auto &[count, m, n, k] : {std::array<int64_t, 4>{20000, 4, 4, 4}, {200, 1, 513, 37}}) {
        Array a = integers(SYLVITE_BF16, {count, m, k}, memory, -2, 2, {.align = 1});
        Array b = integers(SYLVITE_BF16, {count, n, k}, memory, -2, 1, {.align = 1});
        Array out(SYLVITE_BF16, {count, m, n}, memory, {.align = 1});
        Choice choice;
        Options options;
        options.choice = &choice;
        matmul(a.tensor(), b.tensor().transposed(), out.tensor(), options);
        const Values of_a = a.values(), of_b = b.values();
        Values expected;
        for (int64_t i = 0; i < count; i++)
            std::ranges::copy(
                product_of(std::span(of_a).subspan(i * m * k, m * k), std::span(of_b).subspan(i * n * k, n * k), m, n),
                std::back_inserter(expected));
        CHECK_THAT(out.mismatch(expected), Equals(""));
        CHECK(choice.scratch_bytes == 0);
    }
}

TEST_ON_BOTH(misaligned, "any pointer may be moved by one element") {
    for (Layout Product::*layout :
         {&Product::a_layout, &Product::b_layout, &Product::out_layout, &Product::side_layout}) {
        AnyCall call = product_in("bias-residual", 130, 256, 192);
        (call.as<Product>()->*layout).offset = 1;
        CHECK_THAT(verify({call}, memory), Equals(""));
    }
}

TEST_ON_BOTH(stacked, "batches that share b are one tall product, if their rows are evenly spaced") {
    constexpr int64_t n = 24, k = 40;
    Array b = integers(SYLVITE_BF16, {n, k}, memory, -2, 2);
    for (const int64_t m : {1, 5})
        for (const Layout &layout : {Layout{.align = 1}, Layout{.transposed = true}}) {
            Array a = integers(SYLVITE_BF16, {2, 3, m, k}, memory, -2, 2, layout);
            Array out(SYLVITE_BF16, {2, 3, m, n}, memory, {.align = 1});
            Choice choice;
            Options options;
            options.choice = &choice;
            matmul(a.tensor(), b.tensor().transposed(), out.tensor(), options);
            CHECK_THAT(out.mismatch(product_of(a.values(), b.values(), 6 * m, n)), Equals(""));
            if (memory == SYLVITE_DEVICE && !layout.transposed)
                CHECK_THAT(choice.reason, ContainsSubstring(std::to_string(6 * m) + "x24x40"));
        }
}

TEST_ON_BOTH(by_pointers, "batches may be given by arrays of pointers") {
    constexpr int64_t count = 5;
    for (const auto &[m, n, k, layout] : {std::tuple<int64_t, int64_t, int64_t, Layout>(300, 520, 200, {}),
                                          {70, 33, 45, {.align = 1}},
                                          {128, 64, 64, {.transposed = true}},
                                          {3, 8, 0, {}}}) {
        std::array<std::vector<Array>, 3> matrices;
        std::array<std::vector<double>, 3> addresses; // Exact, since they are below 2^53.
        for (int i = 0; i < count; i++) {
            matrices[0].push_back(integers(SYLVITE_BF16, {m, k}, memory, -2, i, layout));
            matrices[1].push_back(integers(SYLVITE_BF16, {n, k}, memory, -3, i, layout));
            matrices[2].emplace_back(SYLVITE_BF16, std::vector{m, n}, memory, layout);
            for (size_t j = 0; j < 3; j++)
                addresses[j].push_back(
                    static_cast<double>(reinterpret_cast<uintptr_t>(matrices[j].back().tensor().data)));
        }
        std::vector<Array> arrays;
        std::vector<Tensor> tensors;
        for (size_t j = 0; j < 3; j++) {
            tensors.push_back(matrices[j][0].tensor());
            tensors[j].data =
                arrays.emplace_back(SYLVITE_I64, std::vector{count}, memory).fill(addresses[j]).tensor().data;
        }

        Choice choice;
        Options options;
        options.choice = &choice;
        matmul_pointers(count, tensors[0], tensors[1].transposed(), tensors[2], options);
        for (const std::string &variant : variants_for(choice.pipeline, memory)) {
            if (!variant.starts_with("sm_80") && !variant.ends_with("_devicemaps") && !variant.ends_with("_direct") &&
                variant != "cpu")
                continue;
            CAPTURE(variant, m, n, k);
            for (Array &out : matrices[2]) out.fill([](int64_t) { return NAN; });
            matmul_pointers(count, tensors[0], tensors[1].transposed(), tensors[2], forcing(variant));
            for (int i = 0; i < count; i++)
                CHECK_THAT(matrices[2][i].mismatch(product_of(matrices[0][i].values(), matrices[1][i].values(), m, n)),
                           Equals(""));
        }
    }
}

TEST_CASE("a null pointer among the batches leaves every output alone") {
    const Array ones = constant(SYLVITE_BF16, {2, 2}, SYLVITE_HOST, 1);
    Array out = constant(SYLVITE_BF16, {2, 2}, SYLVITE_HOST, 7);
    const std::array<void *, 2> operands = {ones.tensor().data, ones.tensor().data},
                                outputs = {out.tensor().data, nullptr};
    const Tensor a(&operands, SYLVITE_BF16, {2, 2}, SYLVITE_HOST);
    CHECK_THROWS_WITH(matmul_pointers(2, a, a, Tensor(&outputs, SYLVITE_BF16, {2, 2}, SYLVITE_HOST)),
                      ContainsSubstring("out.data[1] is NULL"));
    CHECK_THROWS_WITH(matmul_pointers(-1, a, a, a), ContainsSubstring("count is -1"));
    CHECK_THAT(out.mismatch(Values(4, 7)), Equals(""));
}

TEST_CASE("gated_linear says what is wrong with its arguments") {
    const auto array = [](sylvite_type type, const std::vector<int64_t> &shape) {
        return constant(type, shape, SYLVITE_HOST, 1);
    };
    const Array x = array(SYLVITE_BF16, {2, 8}), weight = array(SYLVITE_BF16, {4, 8}),
                wider = array(SYLVITE_BF16, {5, 8});
    const Array bias = array(SYLVITE_BF16, {4}), scale = array(SYLVITE_F32, {1}), out = array(SYLVITE_BF16, {2, 4});
    const auto call_with = [&](const Array &up, const GatedLinearExtras &extras) {
        gated_linear(x.tensor(), weight.tensor(), up.tensor(), SYLVITE_SILU, out.tensor(), extras);
    };
    CHECK_THROWS_WITH(call_with(wider, {}), ContainsSubstring("up.shape is [5, 8], but must be [4, 8]"));
    CHECK_THROWS_WITH(call_with(weight, {bias.tensor(), {}, {}, {}, {}}),
                      ContainsSubstring("up_bias is NULL, but is required"));
    CHECK_THROWS_WITH(call_with(weight, {{}, {}, scale.tensor(), {}, {}}),
                      ContainsSubstring("scales need FP8 weights"));
}

TEST_ON_BOTH(in_place_residual, "the residual may be the output, under leading dimensions") {
    const Array x = constant(SYLVITE_F16, {2, 70, 8}, memory, 1), weight = constant(SYLVITE_F16, {33, 8}, memory, 2);
    Array out = constant(SYLVITE_F16, {2, 70, 33}, memory, 5);
    linear(x.tensor(), weight.tensor(), {}, SYLVITE_IDENTITY, out.tensor(), out.tensor());
    CHECK_THAT(out.mismatch(Values(out.size(), 21)), Equals(""));
}

TEST_ON_BOTH(nan_through_activations, "NaN passes through every activation") {
    const Array x = constant(SYLVITE_BF16, {1, 1}, memory, NAN), weight = constant(SYLVITE_BF16, {1, 1}, memory, 1);
    for (int activation = SYLVITE_IDENTITY; activation <= SYLVITE_SILU; activation++) {
        Array out = constant(SYLVITE_BF16, {1, 1}, memory, 0);
        linear(x.tensor(), weight.tensor(), {}, activation, {}, out.tensor());
        CHECK_THAT(out.mismatch({NAN}), Equals(""));
    }
}

TEST_ON_BOTH(huge_through_activations, "every activation passes a huge value, and stops its negative") {
    const Values huge = {0x1p30, 0x1p31, 0x1p43, 0x1p64, 0x1p127};
    const int64_t count = std::ssize(huge);
    Array x(SYLVITE_BF16, {count, 1}, memory), signs(SYLVITE_BF16, {2, 1}, memory);
    x.fill(huge);
    signs.fill(Values{1, -1});
    Values expected;
    for (const double value : huge) expected.insert(expected.end(), {value, 0});
    for (int activation = SYLVITE_RELU; activation <= SYLVITE_SILU; activation++) {
        Array out(SYLVITE_F32, {count, 2}, memory);
        linear(x.tensor(), signs.tensor(), {}, activation, {}, out.tensor());
        CAPTURE(activation);
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }
}

TEST_CASE("fast accumulation really differs, and the default keeps FP32 sums", "[gpu]") {
    need_gpu();
    if (usable_gpu().value_or(Device()).sm != 90) SKIP("only Hopper is known to round this way");
    constexpr int64_t side = 256, k = 32768;
    const Array a = constant(SYLVITE_E4M3, {side, k}, SYLVITE_DEVICE, 1.125);
    Array out(SYLVITE_F32, {side, side}, SYLVITE_DEVICE);
    const Values exact(side * side, 1.125 * 1.125 * k);
    for (const sylvite_pipeline *pipeline : shipped_pipelines()) {
        if (!std::string_view(sylvite_pipeline_name(pipeline)).ends_with("fp8_rows_32")) continue;
        for (const std::string &variant : variants_for(pipeline, SYLVITE_DEVICE)) {
            const bool is_fast = variant.ends_with("_fast");
            if (is_fast && !variant.starts_with("sm_90a")) continue;
            CAPTURE(variant);
            scaled_mm(a.tensor(), a.tensor().transposed(), {}, {}, out.tensor(), {{}, {}, {}, is_fast},
                      forcing(variant));
            CHECK(out.mismatch(exact).empty() == !is_fast);
            if (is_fast)
                CHECK_THROWS_WITH(
                    scaled_mm(a.tensor(), a.tensor().transposed(), {}, {}, out.tensor(), {}, forcing(variant)),
                    ContainsSubstring("condition"));
        }
    }
}

} // namespace
} // namespace sylvite::oracle
