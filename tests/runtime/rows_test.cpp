// Inputs that reduction libraries often get wrong.
#include "planning/families.h"
#include "tests/runtime/support.h"

#include <map>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_ON_BOTH(masked_softmax, "a masked softmax is one-hot, and a wholly masked one is NaN") {
    constexpr int64_t width = 32768;
    Array x(SYLVITE_BF16, {2, width}, memory);
    x.fill([](int64_t i) { return i == width - 1 ? 0 : -INFINITY; });
    Values expected(2 * width, NAN);
    std::fill_n(expected.begin(), width, 0);
    expected[width - 1] = 1;
    softmax(x.tensor(), -1, x.tensor());
    CHECK_THAT(x.mismatch(expected), Equals(""));
}

TEST_ON_BOTH(one_peak, "log_softmax finds a peak whose exponential would overflow") {
    for (const int64_t width : {520, 1024, 4096, 16384}) {
        Values values(width, 0), expected(width, -90);
        values[5] = 90;
        expected[5] = 0;
        Array x(SYLVITE_BF16, {1, width}, memory), out(SYLVITE_BF16, {1, width}, memory);
        log_softmax(x.fill(values).tensor(), -1, out.tensor());
        CAPTURE(width);
        CHECK_THAT(out.mismatch(expected, Values(width, 1e-6)), Equals(""));
    }
}

TEST_ON_BOTH(long_mean, "the mean of 10^8 values of 0.1 is 0.1") {
    const Array tenth = constant(SYLVITE_F32, {1}, memory, 0.1);
    using Shape = std::array<int64_t, 2>;
    for (const auto &[rows, columns] : {Shape{1, 100000000}, Shape{1000000, 100}}) {
        Tensor x(tenth.tensor().data, SYLVITE_F32, {rows, columns}, memory);
        x.strides[0] = x.strides[1] = 0;
        Array out(SYLVITE_F32, {}, memory);
        reduce(x, SYLVITE_MEAN, SYLVITE_ALL_DIMS, out.tensor());
        // Equal terms round alike, so a running total of 512 of them may be 128 roundings out.
        CAPTURE(rows, columns);
        CHECK_THAT(out.mismatch({0.1}, {0.1 * 128 * fp32_rounding}), Equals(""));
    }
}

TEST_ON_BOTH(far_from_zero, "LayerNorm is accurate far from zero") {
    Norm norm;
    std::tie(norm.is_centred, norm.rows, norm.columns, norm.type) = std::tuple(true, 4, 4096, SYLVITE_F32);
    std::mt19937 random(1);
    Array x(SYLVITE_F32, {4, 4096}, memory), out(SYLVITE_F32, {4, 4096}, memory);
    InputValues inputs;
    inputs["x"] = x.fill([&](int64_t) { return std::normal_distribution<double>(10000, 1)(random); }).values();
    layer_norm(x.tensor(), 1e-5F, out.tensor());
    const Expected expected = norm.reference(inputs).at("out");
    CHECK_THAT(out.mismatch(expected.values, expected.slack), Equals(""));
}

TEST_ON_BOTH(fp32_gains, "16-bit rows take an FP32 weight, an FP32 bias, or both") {
    for (const char *mode : {"rms-norm", "layer-norm", "rms-norm-quantize-row"}) {
        AnyCall call = catalog().mode(mode);
        Norm &c = *call.as<Norm>();
        c.rows = 5;
        c.take_all_extras();
        for (const sylvite_type type : halves) {
            for (const auto &[weight, bias] : {std::pair(true, false), {false, true}, {true, true}}) {
                std::tie(c.type, c.fp32_weight, c.fp32_bias) = std::tuple(type, weight, bias);
                for (const int64_t columns : {37, 1024}) {
                    c.columns = columns;
                    c.has_residual = c.has_bias && columns == 37;
                    CHECK_THAT(verify({call}, memory), Equals(""));
                }
            }
        }
    }
}

TEST_ON_BOTH(mean_of_ones, "the mean of ones is one") {
    const Array x = constant(SYLVITE_BF16, {12, 49}, memory, 1);
    for (const sylvite_type type : {SYLVITE_BF16, SYLVITE_F32}) {
        Array rows(type, {12}, memory), all(type, {}, memory);
        reduce(x.tensor(), SYLVITE_MEAN, 1, rows.tensor());
        reduce(x.tensor(), SYLVITE_MEAN, SYLVITE_ALL_DIMS, all.tensor());
        CHECK_THAT(rows.mismatch(Values(12, 1)) + all.mismatch({1}), Equals(""));
    }
}

TEST_ON_BOTH(special_values, "reductions treat NaN, infinity and empty rows as PyTorch does") {
    Array x(SYLVITE_F32, {3, 3}, memory);
    x.fill(Values{1, NAN, 2, -INFINITY, 1, INFINITY, -INFINITY, -INFINITY, -INFINITY});
    const std::map<int, Values> expected = {{SYLVITE_SUM, {NAN, NAN, -INFINITY}},
                                            {SYLVITE_MAX, {NAN, INFINITY, -INFINITY}},
                                            {SYLVITE_MIN, {NAN, -INFINITY, -INFINITY}},
                                            {SYLVITE_AMAX, {NAN, INFINITY, INFINITY}}};
    for (const auto &[reduction, values] : expected) {
        Array out = constant(SYLVITE_BF16, {3}, memory, 0);
        reduce(x.tensor(), reduction, -1, out.tensor());
        CHECK_THAT(out.mismatch(values), Equals(""));
    }
    const Array empty(SYLVITE_F32, {3, 0}, memory);
    for (const auto &[reduction, value] :
         std::map<int, double>{{SYLVITE_SUM, 0}, {SYLVITE_MEAN, NAN}, {SYLVITE_AMAX, 0}}) {
        Array out = constant(SYLVITE_F32, {3}, memory, 7);
        reduce(empty.tensor(), reduction, -1, out.tensor());
        CHECK_THAT(out.mismatch(Values(3, value)), Equals(""));
    }
}

TEST_ON_BOTH(wide_extremes, "a NaN of either sign wins the extremes of a wide row") {
    for (const int64_t width : {1024, 8192, 70000}) {
        Array x(SYLVITE_F32, {3, width}, memory);
        x.fill([&](int64_t i) {
            return i == 777 ? NAN : i == 2 * width - 1 ? -NAN : -1.0 - static_cast<double>(i % 5);
        });
        for (const auto &[reduction, last] :
             std::map<int, double>{{SYLVITE_MAX, -1}, {SYLVITE_MIN, -5}, {SYLVITE_AMAX, 5}}) {
            Array out = constant(SYLVITE_F32, {3}, memory, 0);
            reduce(x.tensor(), reduction, -1, out.tensor());
            CHECK_THAT(out.mismatch({NAN, NAN, last}), Equals(""));
        }
    }
}

TEST_ON_BOTH(normalised_zeros, "zeros, normalised with a tiny eps, quantize to zeros") {
    const Array x = constant(SYLVITE_BF16, {2, 256}, memory, 0);
    for (const sylvite_granularity granularity : {SYLVITE_BY_ROW, SYLVITE_BY_1X128}) {
        Array values(SYLVITE_E4M3, {2, 256}, memory),
            scales(SYLVITE_F32, {2, granularity == SYLVITE_BY_ROW ? 1 : 2}, memory);
        rms_norm_quantize(x.tensor(), {}, 1e-30F, granularity, values.tensor(), scales.tensor());
        CHECK_THAT(values.mismatch(Values(512, 0)), Equals(""));
        for (const double scale : scales.values()) CHECK((std::isfinite(scale) && scale > 0));
    }
}

TEST_ON_BOTH(empty_rows, "every row operation takes empty tensors") {
    Random random(1);
    Testbed testbed(memory);
    for (const AnyCall &stated : stated_calls<RowCall>()) {
        for (const auto &[rows, columns] : {std::pair(0, 5), {5, 0}}) {
            AnyCall call = with_sizes(stated, rows, columns, 0, random);
            call->draw_extras(random);
            const RowCall &c = *call.as<RowCall>();
            const bool has_no_lines = c.along == Along::rows && rows == 0;
            if (has_no_lines || !c.needs_elements()) CHECK_THAT(verify({call}, testbed), Equals(""));
        }
    }
}

TEST_ON_BOTH(middle_dimension, "the reduced dimension may be any of several") {
    Array x(SYLVITE_F16, {2, 3, 5, 40}, memory, {.align = 1}), out(SYLVITE_F32, {2, 5, 40}, memory, {.align = 1});
    x.fill([](int64_t i) { return static_cast<double>(i); });
    reduce(x.tensor(), SYLVITE_SUM, 1, out.tensor());
    Values expected(400);
    for (int i = 0; i < 400; i++) expected[i] = 3 * (i + 200 + (i < 200 ? 0 : 400));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_ON_BOTH(tiny_rows, "many rows of a few elements are summed, and take a softmax in place") {
    constexpr int64_t rows = 150001;
    for (const sylvite_type type : {SYLVITE_BF16, SYLVITE_F32}) {
        for (const auto &[width, gap] : {std::pair{2, 0}, {2, 1}, {3, 0}, {3, 2}, {7, 0}, {13, 0}}) {
            Array x = integers(type, {rows, width}, memory, -9, 9, {.align = 1, .gap = gap, .offset = 1});
            const Values values = x.values();
            Values sums(rows), totals(rows), shares(values.size());
            for (size_t i = 0; i < values.size(); i++) {
                sums[i / width] += values[i];
                totals[i / width] += std::exp(values[i]);
            }
            for (size_t i = 0; i < values.size(); i++) shares[i] = std::exp(values[i]) / totals[i / width];

            Array out(SYLVITE_F32, {rows}, memory);
            reduce(x.tensor(), SYLVITE_SUM, 1, out.tensor());
            softmax(x.tensor(), 1, x.tensor());
            CAPTURE(type, width, gap);
            CHECK_THAT(out.mismatch(sums) + x.mismatch(shares, Values(shares.size(), 1e-6)), Equals(""));
        }
    }
}

TEST_CASE("tiny rows go in strips or through shared memory, and longer ones stay in registers") {
    const auto stages = [](const sylvite_pipeline *pipeline) {
        return std::ranges::count(variant_names(pipeline), "sm_90a.staged") > 0;
    };
    if (std::ranges::none_of(shipped_pipelines(), stages)) SKIP("softmax was not compiled for Hopper");
    const Device device = planning::typical_device(90);
    Choice choice;
    Options options;
    options.dry_run = &device;
    options.choice = &choice;
    ImaginaryMemory memory;
    const auto for_softmax = [&](int64_t rows, int64_t width, int gap = 0) {
        const Tensor x = memory.place(SYLVITE_BF16, {rows, width}, {.align = 1, .gap = gap});
        softmax(x, 1, x, options);
        return std::string(choice.variant);
    };
    CHECK_THAT(for_softmax(1 << 20, 2), ContainsSubstring("staged"));
    CHECK_THAT(for_softmax(1 << 20, 2, 1), ContainsSubstring("strips"));
    CHECK_THAT(for_softmax(1 << 20, 64), ContainsSubstring("aligned"));
    CHECK_THAT(for_softmax(1 << 20, 577), ContainsSubstring("peeled"));
    CHECK_THAT(for_softmax(1000, 197), ContainsSubstring("peeled"));

    const auto for_sum = [&](int64_t rows, int64_t width, int gap = 0) {
        reduce(memory.place(SYLVITE_BF16, {rows, width}, {.align = 1, .gap = gap}), SYLVITE_SUM, 1,
               memory.place(SYLVITE_F32, {rows}, {}), options);
        return std::string(choice.variant);
    };
    CHECK_THAT(for_sum(1 << 20, 3), ContainsSubstring("strips"));
    CHECK_THAT(for_sum(1 << 20, 3, 5), ContainsSubstring("split"));
    CHECK_THAT(for_sum(100, 3), ContainsSubstring("split"));
}

TEST_ON_BOTH(norm_in_place, "a norm may overwrite both its inputs") {
    Array x = constant(SYLVITE_BF16, {3, 1000}, memory, 1), residual = constant(SYLVITE_BF16, {3, 1000}, memory, 3);
    rms_norm(x.tensor(), 0, x.tensor(), {{}, {}, residual.tensor(), residual.tensor()});
    CHECK_THAT(x.mismatch(Values(3000, 1)) + residual.mismatch(Values(3000, 4)), Equals(""));
    rms_norm(x.tensor(), 0, x.tensor(), {{}, {}, residual.tensor(), {}});
    CHECK_THAT(x.mismatch(Values(3000, 1)) + residual.mismatch(Values(3000, 4)), Equals(""));
}

TEST_ON_BOTH(zeros, "zeros quantize to zeros, with a finite scale above 0") {
    const Array x = constant(SYLVITE_BF16, {2, 300}, memory, 0);
    for (int granularity = SYLVITE_BY_TENSOR; granularity <= SYLVITE_BY_128X128; granularity++) {
        const Tensor shape = scales_for(nullptr, 2, 300, granularity);
        Array values(SYLVITE_E4M3, {2, 300}, memory), scales(SYLVITE_F32, {shape.shape[0], shape.shape[1]}, memory);
        quantize(x.tensor(), granularity, values.tensor(), scales.tensor());
        CHECK_THAT(values.mismatch(Values(600, 0)), Equals(""));
        for (const double scale : scales.values()) CHECK((std::isfinite(scale) && scale > 0));
    }
}

TEST_CASE("quantizing is right past 2^31 elements", "[gpu][large]") {
    need_gpu();
    constexpr int64_t rows = 65536, columns = 34816;
    const DeviceMemory x = allocate_on_device(2 * rows * columns), codes = allocate_on_device(rows * columns);
    const DeviceMemory scale_memory = allocate_on_device(rows * columns / 128 * sizeof(float));
    check_cuda(cudaMemset(x.get(), 0, 2 * rows * columns));
    check_cuda(cudaMemset(x.get() + 2 * (rows - 1) * columns, 0x40, 2 * columns)); // The last row is 3.0.
    for (int granularity = SYLVITE_BY_TENSOR; granularity <= SYLVITE_BY_128X128; granularity++) {
        const Tensor scales = scales_for(scale_memory.get(), rows, columns, granularity);
        check_cuda(cudaMemset(codes.get(), 0xff, rows * columns));
        quantize({x.get(), SYLVITE_BF16, {rows, columns}}, granularity, {codes.get(), SYLVITE_E4M3, {rows, columns}},
                 scales);
        std::vector<uint8_t> last(2 * columns), expected(columns, 0);
        expected.resize(2 * columns, 0x7e);
        float scale = 0;
        check_cuda(cudaMemcpy(last.data(), codes.get() + (rows - 2) * columns, last.size(), cudaMemcpyDeviceToHost));
        check_cuda(cudaMemcpy(&scale, static_cast<float *>(scales.data) + scales.shape[0] * scales.shape[1] - 1,
                              sizeof(scale), cudaMemcpyDeviceToHost));
        CHECK((last == expected));
        CHECK(std::abs(scale * 448 - 3) < 1e-6);
    }
}

TEST_CASE("sums that many blocks share are the same from run to run, on concurrent streams", "[gpu]") {
    need_gpu();
    std::mt19937 random(1);
    Array x(SYLVITE_F32, {2, 1 << 19}, SYLVITE_DEVICE), out(SYLVITE_F32, {16, 2}, SYLVITE_DEVICE, {.align = 1});
    x.fill([&](int64_t) { return std::normal_distribution<double>()(random); });
    const std::array<Stream, 4> streams;
    Choice choice;
    for (int64_t i = 0; i < 16; i++) {
        Options options;
        options.stream = streams.at(i % 4).handle;
        options.choice = &choice;
        reduce(x.tensor(), SYLVITE_SUM, 1, {static_cast<float *>(out.tensor().data) + 2 * i, SYLVITE_F32, {2}},
               options);
    }
    CHECK(choice.scratch_bytes > 0);
    const Values sums = out.values();
    for (size_t i = 2; i < sums.size(); i++) CHECK(sums[i] == sums[i % 2]);
}

} // namespace
} // namespace sylvite::oracle
