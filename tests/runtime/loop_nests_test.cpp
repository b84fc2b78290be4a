// Stock GPU schedules, against float64 where that is short, and otherwise against Halide's CPU code.
#include "arg_max.h"
#include "auto_slopes_from_input.h"
#include "auto_slopes_from_output.h"
#include "awkward_names.h"
#include "blur.h"
#include "histogram.h"
#include "lane_sums.h"
#include "noise.h"
#include "planning/families.h"
#include "pyramid.h"
#include "random_1.h"
#include "random_2.h"
#include "random_3.h"
#include "row_by_row.h"
#include "row_scans.h"
#include "scan.h"
#include "slopes.h"
#include "slopes_from_input.h"
#include "slopes_from_output.h"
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

/// What a dry run on Hopper chooses.
sylvite_choice loops_chosen(decltype(&blur) pipeline, const Tensor &in, const Tensor &out) {
    const Device device = planning::typical_device(90);
    Choice choice;
    Options options;
    options.dry_run = &device;
    options.choice = &choice;
    check(pipeline(&in, &out, &options));
    return choice;
}

TEST_CASE("a loop nest assumes small buffers and aligned vectors only where they are") {
    const auto variant = [](int64_t side, const Layout &layout) {
        ImaginaryMemory memory;
        const Tensor in = memory.place(SYLVITE_BF16, {side, side}, layout),
                     out = memory.place(SYLVITE_BF16, {side, side}, {});
        return std::string(loops_chosen(transpose, in, out).variant);
    };
    CHECK(variant(76, {}) == "sm_90a.loops_i32_aligned");
    CHECK(variant(256, {.offset = 1}) == "sm_90a.loops_i32");
    CHECK(variant(256, {.gap = 2}) == "sm_90a.loops_i32");
    CHECK(variant(65536, {}) == "sm_90a.loops_aligned");
    CHECK(variant(65536, {.offset = 2}) == "sm_90a.loops");
}

TEST_ON_BOTH(every_loop_variant, "each variant of a loop nest is right") {
    constexpr int64_t rows = 76, columns = 204; // Whole vectors, but no whole tiles.
    Array in = integers(SYLVITE_BF16, {rows, columns}, memory, -100, 100);
    const Values values = in.values();
    Values expected(values.size());
    for (int64_t i = 0; i < rows * columns; i++) expected[i] = 2 * values[i % rows * columns + i / rows];
    for (const std::string &variant : variants_for(transpose_pipeline(), memory)) {
        CAPTURE(variant);
        Array out(SYLVITE_BF16, {columns, rows}, memory);
        const Options options = forcing(variant);
        check(transpose(&in.tensor(), &out.tensor(), &options));
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }
}

TEST_ON_BOTH(first_indices, "a stencil's tensors start where the generator declares") {
    constexpr int reach = 2, rows = height - 2, columns = width - 2 * reach;
    Array in = integers(SYLVITE_I32, {height, width}, memory, -1000, 1000);
    const Values values = in.values();
    for (const auto &[pipeline, first_x, first_y] : {std::tuple(&slopes_from_input, 0, 0),
                                                     {&auto_slopes_from_input, 0, 0},
                                                     {&slopes_from_output, reach, 1},
                                                     {&auto_slopes_from_output, reach, 1}}) {
        Values expected;
        for (int y = 0; y < rows; y++) {
            for (int x = 0; x < columns; x++) {
                const double slope = values[(y + 2) * width + x + reach + reach] - values[y * width + x];
                expected.push_back(std::floor(slope / 3) + (first_x + x + 5) % 7 + first_y + y);
            }
        }
        Array out(SYLVITE_I32, {rows, columns}, memory);
        check(pipeline(&in.tensor(), reach, &out.tensor(), nullptr));
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }

    const Array out(SYLVITE_I32, {rows, columns}, memory), too_wide(SYLVITE_I32, {rows, columns + 1}, memory);
    CHECK(slopes(&in.tensor(), reach, &out.tensor(), nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("indices -2 to 200 of its dimension 1 are needed") &&
                                         ContainsSubstring("boundary condition") && ContainsSubstring("set_min()"));
    CHECK(slopes_from_input(&in.tensor(), reach, &too_wide.tensor(), nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), Catch::Matchers::EndsWith("are needed, and it has -2 to 200"));
}

TEST_ON_BOTH(pyramid_levels, "a pyramid that has only a GPU schedule is right") {
    constexpr int levels = 5;
    constexpr int64_t side = 512; // Enough for all that the output needs of each level.
    Array in = integers(SYLVITE_U16, {height, width}, memory, 0, 65535), out(SYLVITE_U32, {height, width}, memory);
    const Values values = in.values();
    Values level(side * side), expected;
    for (int64_t i = 0; i < side * side; i++)
        level[i] = values[std::min(i / side, height - 1) * width + std::min(i % side, width - 1)];
    for (int step = 0; step < 2 * levels; step++) {
        const auto tap = [&](int64_t v, int i) { return std::min(step < levels ? 2 * v + i : (v + i) / 2, side - 1); };
        const Values last = level;
        for (int64_t i = 0; i < side * side; i++) {
            double total = 0;
            for (int corner = 0; corner < 4; corner++)
                total += last[tap(i / side, corner / 2) * side + tap(i % side, corner % 2)];
            level[i] = std::floor(total / 4);
        }
    }
    for (int64_t i = 0; i < height * width; i++) expected.push_back(level[i / width * side + i % width]);
    check(pyramid(&in.tensor(), &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_ON_BOTH(host_loop, "each kernel in a loop of the host reads what the one before it wrote") {
    constexpr int64_t rows = 300, columns = 3001;
    Array in = integers(SYLVITE_U16, {rows, columns}, memory, 0, 65535), out(SYLVITE_U32, {columns}, memory);
    Values expected(columns);
    for (int64_t i = 0; const double value : in.values()) expected[columns - 1 - i++ % columns] += 3 * value;
    check(row_by_row(&in.tensor(), &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_CASE("a loop of the host needs the scratch of one turn") {
    const auto scratch = [](int64_t rows) {
        ImaginaryMemory memory;
        const Tensor in = memory.place(SYLVITE_U16, {rows, 1000}, {}), out = memory.place(SYLVITE_U32, {1000}, {});
        return loops_chosen(row_by_row, in, out).scratch_bytes;
    };
    CHECK(scratch(1) >= 4000);
    CHECK(scratch(50) == scratch(1));
}

TEST_ON_BOTH(any_names, "a generator's names never meet Sylvite's own") {
    constexpr int m = 70, n = 90, k = 40, shift = 1000;
    Array a = integers(SYLVITE_BF16, {m, k}, memory, -2, 2), b = integers(SYLVITE_BF16, {n, k}, memory, -2, 3),
          label = integers(SYLVITE_I32, {m}, memory, 0, n - 1), bias = integers(SYLVITE_F32, {n}, memory, -9, 9),
          margin(SYLVITE_F32, {m}, memory), picked(SYLVITE_I32, {m}, memory);
    Values logits = product_of(a.values(), b.values(), m, n), margins, picks;
    const Values biases = bias.values();
    for (int i = 0; i < m * n; i++) logits[i] += biases[i % n] + shift;
    for (auto row = logits.begin(); const double column : label.values()) {
        picks.push_back(row[static_cast<int>(column)]);
        margins.push_back(*std::max_element(row, row + n) - picks.back());
        row += n;
    }
    check(awkward_names(&a.tensor(), &b.tensor(), &label.tensor(), &bias.tensor(), n, shift, &margin.tensor(),
                        &picked.tensor(), nullptr));
    CHECK_THAT(margin.mismatch(margins) + picked.mismatch(picks), Equals(""));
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
