// Stock GPU schedules, against float64 where that is short, and otherwise against Halide's CPU code.
#include "arg_max.h"
#include "blur.h"
#include "histogram.h"
#include "lane_sums.h"
#include "noise.h"
#include "random_1.h"
#include "random_2.h"
#include "random_3.h"
#include "row_scans.h"
#include "scan.h"
#include "tests/runtime/stock_schedules.h"
#include "tests/runtime/support.h"
#include "transpose.h"

#include <numeric>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

constexpr int64_t height = 77, width = 203;

TEST_CASE("stock schedules give Halide's CPU results", "[gpu]") {
    need_gpu();
    struct Case {
        const char *name;
        decltype(&blur) pipeline;
        sylvite_type type;
        std::vector<int64_t> shape;
    };
    for (const Case &c : std::vector<Case>{{"blur", blur, SYLVITE_U16, {height, width}},
                                           {"scan", scan, SYLVITE_U32, {height, width}},
                                           {"lane_sums", lane_sums, SYLVITE_I32, {height}},
                                           {"arg_max", arg_max, SYLVITE_I32, {height}},
                                           {"noise", noise, SYLVITE_U32, {height, width}},
                                           {"random_1", random_1, SYLVITE_U32, {16, width}},
                                           {"random_2", random_2, SYLVITE_U32, {16, width}},
                                           {"random_3", random_3, SYLVITE_U32, {16, width}}}) {
        CAPTURE(c.name);
        Array on_host(c.type, c.shape, SYLVITE_HOST), on_device(c.type, c.shape, SYLVITE_DEVICE);
        for (Array *out : {&on_host, &on_device}) {
            const Array in =
                integers(SYLVITE_U16, {height, width}, out->tensor().memory, 0, 65535, {.align = 1, .offset = 1});
            check(c.pipeline(&in.tensor(), &out->tensor(), nullptr));
            std::ignore = out->values();
        }
        CHECK_THAT(on_device.mismatch(on_host.values()), Equals(""));
    }
}

TEST_ON_BOTH(atomics, "a histogram by atomics is right") {
    Array in = integers(SYLVITE_U16, {height, width}, memory, 0, 13), counts(SYLVITE_I32, {16}, memory),
          last_row(SYLVITE_U8, {16}, memory);
    Values expected_counts(16), expected_rows(16);
    for (int64_t i = 0; const double value : in.values()) {
        const int64_t row = i++ / width;
        expected_counts[static_cast<int>(value)]++;
        expected_rows[static_cast<int>(value)] = static_cast<double>(row);
    }
    check(histogram(&in.tensor(), &counts.tensor(), &last_row.tensor(), nullptr));
    CHECK_THAT(counts.mismatch(expected_counts) + last_row.mismatch(expected_rows), Equals(""));
}

TEST_ON_BOTH(heap, "a Func in the heap, between two thread loops, is right") {
    Array in = integers(SYLVITE_U16, {height, width}, memory, 0, 65535), out(SYLVITE_U32, {height, width}, memory);
    Values expected = in.values();
    for (auto row = expected.begin(); row != expected.end(); row += width) std::partial_sum(row, row + width, row);
    check(row_scans(&in.tensor(), &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_ON_BOTH(vectors, "a transpose by vectors is right at any alignment") {
    for (const Layout &layout : {Layout{}, Layout{.align = 1, .offset = 1}}) {
        Array in = integers(SYLVITE_BF16, {height, width}, memory, -100, 100, layout),
              out(SYLVITE_BF16, {width, height}, memory, layout);
        const Values values = in.values();
        Values expected(values.size());
        for (int64_t i = 0; i < height * width; i++) expected[i] = 2 * values[i % height * width + i / height];
        check(transpose(&in.tensor(), &out.tensor(), nullptr));
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }
    const Array strided(SYLVITE_BF16, {4, 4}, memory, {.step = 2}), out(SYLVITE_BF16, {4, 4}, memory);
    CHECK(transpose(&strided.tensor(), &out.tensor(), nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("in.strides[1] is 2, but must be 1"));
}

TEST_CASE("Halide's autoschedulers compile BF16 and FP8 pipelines", "[gpu]") {
    need_gpu();
    constexpr int64_t side = 2048;
    const Array a = integers(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE, -2, 2),
                b = integers(SYLVITE_E4M3, {side, side}, SYLVITE_DEVICE, -2, 3);
    Array x = integers(SYLVITE_BF16, {side, 1024}, SYLVITE_DEVICE, -4, 4),
          product(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE);
    scaled_mm(a.tensor(), b.tensor().transposed(), {}, {}, product.tensor());
    AnyCall call = catalog().mode("softmax");
    call.as<RowCall>()->rows = side;
    call.as<RowCall>()->columns = 1024;
    InputValues inputs = {{"x", x.values()}};
    const Expected expected = call->reference(inputs).at("out");
    for (const StockSchedule &schedule : stock_schedules) {
        CAPTURE(schedule.autoscheduler);
        Array out(SYLVITE_BF16, {side, side}, SYLVITE_DEVICE), shares(SYLVITE_BF16, {side, 1024}, SYLVITE_DEVICE);
        check(schedule.matmul(&a.tensor(), &b.tensor(), &out.tensor(), nullptr));
        check(schedule.softmax(&x.tensor(), &shares.tensor(), nullptr));
        CHECK_THAT(out.mismatch(product.values()) + shares.mismatch(expected.values, expected.slack), Equals(""));
    }
}

} // namespace
} // namespace sylvite::oracle
