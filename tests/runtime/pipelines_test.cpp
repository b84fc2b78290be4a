// Users' own contractions and row kernels.
#include "gated_product.h"
#include "min_max_scale.h"
#include "planning/families.h"
#include "product_of_lines.h"
#include "rolled_by_three.h"
#include "rolled_pairs.h"
#include "shifted_product.h"
#include "stock.h"
#include "tests/runtime/support.h"
#include "three_routes.h"
#include "windowed_product.h"

#include <HalideBuffer.h>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

double dot(const Values &a, int64_t i, const Values &b, int64_t j, int64_t length, int64_t first = 0) {
    double sum = 0;
    for (int64_t k = first; k < length; k++) sum += a[i * length + k] * b[j * length + k];
    return sum;
}

TEST_ON_BOTH(windowed, "where() may give each batch a window of k") {
    constexpr int64_t windows = 8, m = 150, n = 72, k = 200;
    Array a = integers(SYLVITE_BF16, {m, k}, memory, -2, 2), b = integers(SYLVITE_BF16, {n, k}, memory, -2, 3);
    const Values av = a.values(), bv = b.values();
    Values expected(windows * m * n);
    for (int64_t at = 0; at < std::ssize(expected); at++)
        for (int64_t first = at / (m * n) * 37, i = first; i <= std::min(first + 100, k - 1); i++)
            expected[at] += av[at / n % m * k + i] * bv[at % n * k + i];
    for (const std::string &variant : variants_for(windowed_product_pipeline(), memory)) {
        CAPTURE(variant);
        Array out(SYLVITE_F32, {windows, m, n}, memory);
        const Options options = forcing(variant);
        check(windowed_product(&a.tensor(), &b.tensor(), &out.tensor(), &options));
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }
}

TEST_CASE("on the GPU, an operand must cover what where() leaves out") {
    ImaginaryMemory memory;
    const Tensor a = memory.place(SYLVITE_BF16, {8, 100}, {}), b = memory.place(SYLVITE_BF16, {8, 200}, {}),
                 out = memory.place(SYLVITE_F32, {8, 8, 8}, {});
    const Device device = planning::typical_device(90);
    Options options;
    options.dry_run = &device;
    CHECK(windowed_product(&a, &b, &out, &options) == SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(sylvite_last_error(), Catch::Matchers::ContainsSubstring("a is too small"));
}

TEST_ON_BOTH(shifted, "an epilogue may use coordinates, scalars and gathers") {
    constexpr int64_t m = 150, n = 139, k = 200;
    Array a = integers(SYLVITE_F16, {2, m, k}, memory, -2, 2), b = integers(SYLVITE_F16, {n + 3, k}, memory, -2, 3),
          table = integers(SYLVITE_F32, {5}, memory, 0, 99);
    const Values av = a.values(), bv = b.values(), tv = table.values();
    Values expected;
    for (int64_t row = 0; row < 2 * m; row++) {
        for (int64_t column = 0; column < n; column++) {
            const double product = -2 * dot(av, row, bv, column + 1, k, 8);
            expected.push_back(
                ((column + row % m) % 3 == 0 ? std::abs(product) : product + tv[(column * (row % m) + row / m) % 5]) +
                7.0 * column);
        }
    }
    for (const std::string &variant : variants_for(shifted_product_pipeline(), memory)) {
        CAPTURE(variant);
        Array out(SYLVITE_I32, {2, m, n}, memory);
        const Options options = forcing(variant);
        check(shifted_product(&a.tensor(), &b.tensor(), &table.tensor(), 7, &out.tensor(), &options));
        CHECK_THAT(out.mismatch(expected), Equals(""));
    }
    const Array too_wide(SYLVITE_I32, {2, m, n + 3}, memory);
    CHECK(shifted_product(&a.tensor(), &b.tensor(), &table.tensor(), 7, &too_wide.tensor(), nullptr) ==
          SYLVITE_INVALID_ARGUMENT);
    CHECK_THAT(
        sylvite_last_error(),
        ContainsSubstring("b is too small: indices 1 to 142 of its dimension 0 are needed, and it has 0 to 141"));
}

TEST_ON_BOTH(lines, "reduced axes may lie apart, and TMA reads lines of whole steps in place") {
    constexpr int64_t batches = 2, m = 140, n = 72, count = 3;
    for (const int64_t length : {64, 192, 72}) {
        const auto operand = [&](int64_t rows, int most) {
            return integers(SYLVITE_BF16, {batches, count, rows, length}, memory, -2, most);
        };
        Array x = operand(m, 2), first = operand(n, 1), second = operand(n, 3);
        const Values xv = x.values(), firsts = first.values(), seconds = second.values();
        const auto product = [&](const Values &weights, int64_t i) {
            double sum = 0;
            for (int64_t line = i / n / m * count, end = line + count; line < end; line++)
                sum += dot(xv, line * m + i / n % m, weights, line * n + i % n, length);
            return sum;
        };
        Values expected(batches * m * n);
        for (int64_t i = 0; i < std::ssize(expected); i++)
            expected[i] = std::max(product(firsts, i), 0.0) - product(seconds, i);
        for (const std::string &variant : variants_for(product_of_lines_pipeline(), memory)) {
            CAPTURE(variant, length);
            Array out(SYLVITE_F32, {batches, m, n}, memory);
            Choice choice;
            Options options = forcing(variant);
            options.choice = &choice;
            check(product_of_lines(&x.tensor(), &first.tensor(), &second.tensor(), &out.tensor(), &options));
            CHECK_THAT(out.mismatch(expected), Equals(""));
            if (variant.ends_with("_c2x1_repack")) CHECK((choice.scratch_bytes == 0) == (length % 64 == 0));
        }
    }
}

TEST_ON_BOTH(gated, "two sums that share an operand make one kernel") {
    constexpr int64_t m = 140, n = 200, k = 330;
    for (const auto &[gate_transposed, up_transposed] : {std::pair(false, false), {true, true}, {true, false}}) {
        Array x = integers(SYLVITE_BF16, {m, k}, memory, -2, 2),
              gate = integers(SYLVITE_BF16, {n, k}, memory, -1, 1, {.transposed = gate_transposed});
        Array up = integers(SYLVITE_BF16, {n, k}, memory, -2, 3, {.transposed = up_transposed});
        const Values xv = x.values(), gates = gate.values(), ups = up.values();
        Values expected(m * n);
        for (int64_t i = 0; i < m * n; i++)
            expected[i] = std::max(dot(xv, i / n, gates, i % n, k), 0.0) * dot(xv, i / n, ups, i % n, k);
        for (const std::string &variant : variants_for(gated_product_pipeline(), memory)) {
            CAPTURE(variant, gate_transposed, up_transposed);
            Array out(SYLVITE_F32, {m, n}, memory);
            const Options options = forcing(variant);
            check(gated_product(&x.tensor(), &gate.tensor(), &up.tensor(), &out.tensor(), &options));
            CHECK_THAT(out.mismatch(expected), Equals(""));
        }
    }
}

TEST_ON_BOTH(rolled, "an epilogue may take other columns, and fold rows, in tiles that narrow either side") {
    constexpr int64_t m = 150, k = 264;
    const auto checks = [&](auto call, const sylvite_pipeline *pipeline, int64_t period, int64_t shift, int64_t n) {
        Array x = integers(SYLVITE_BF16, {m, k}, memory, -2, 2), weight = integers(SYLVITE_BF16, {n, k}, memory, -2, 3),
              gain = integers(SYLVITE_F32, {m, n}, memory, -3, 5);
        const Values xv = x.values(), weights = weight.values(), gains = gain.values();
        Values expected(m * n), expected_totals(m);
        for (int64_t i = 0; i < m * n; i++) {
            const int64_t row = i / n, column = i % n, other = column / period * period + (column + shift) % period;
            const double own = dot(xv, row, weights, column, k);
            expected[i] = dot(xv, row, weights, other, k) * gains[i] + own;
            expected_totals[row] += own;
        }
        for (const std::string &variant : variants_for(pipeline, memory)) {
            CAPTURE(variant, period, n);
            Array out(SYLVITE_F32, {m, n}, memory), totals(SYLVITE_F32, {m}, memory);
            const Options options = forcing(variant);
            check(call(&x.tensor(), &weight.tensor(), &gain.tensor(), &out.tensor(), &totals.tensor(), &options));
            CHECK_THAT(out.mismatch(expected) + totals.mismatch(expected_totals), Equals(""));
        }
    };
    for (const int64_t n : {138, 208, 256}) checks(rolled_pairs, rolled_pairs_pipeline(), 2, 1, n);
    for (const int64_t n : {208, 256}) checks(rolled_by_three, rolled_by_three_pipeline(), 16, 3, n);
}

TEST_ON_BOTH(invariant_totals, "a batch-invariant sum along a product's rows does not depend on their number") {
    constexpr int64_t most = 1500, n = 1040, k = 64;
    Values rows(most * k), weights(n * k), first_rows;
    for (size_t i = 0; i < rows.size(); i++) rows[i] = std::sin(static_cast<double>(i));
    for (size_t i = 0; i < weights.size(); i++) weights[i] = std::cos(static_cast<double>(i * i));
    Array weight(SYLVITE_BF16, {n, k}, memory);
    weight.fill(weights);
    Options options;
    options.batch_invariant = true;
    for (const int64_t m : {int64_t{9}, int64_t{200}, most}) {
        Array x(SYLVITE_BF16, {m, k}, memory), gain = integers(SYLVITE_F32, {m, n}, memory, 1, 2),
                                               out(SYLVITE_F32, {m, n}, memory), totals(SYLVITE_F32, {m}, memory);
        x.fill(Values(rows.begin(), rows.begin() + m * k));
        check(rolled_pairs(&x.tensor(), &weight.tensor(), &gain.tensor(), &out.tensor(), &totals.tensor(), &options));
        const Values all = totals.values();
        CHECK(std::equal(first_rows.begin(), first_rows.end(), all.begin()));
        first_rows = all;
    }
}

TEST_ON_BOTH(own_rows, "a row pipeline that is not shipped writes two outputs") {
    for (const int64_t width : {200, 4099, 40000}) {
        Array x = integers(SYLVITE_BF16, {5, width}, memory, -3, 5, {.align = 1});
        Array out(SYLVITE_BF16, {5, width}, memory, {.align = 1}), range(SYLVITE_F32, {5}, memory);
        Values expected = x.values();
        for (double &value : expected) value = (value + 3) / 8;
        check(min_max_scale(&x.tensor(), &out.tensor(), &range.tensor(), nullptr));
        CHECK_THAT(out.mismatch(expected) + range.mismatch(Values(5, 8)), Equals(""));
    }
}

TEST_ON_BOTH(mixed, "one pipeline may take all three routes") {
    constexpr int64_t m = 70, n = 90, k = 100;
    Array a = integers(SYLVITE_BF16, {k, m}, memory, -2, 2), b = integers(SYLVITE_BF16, {n, k}, memory, -2, 3),
          out(SYLVITE_F32, {m, n}, memory);
    const Values av = a.values(), bv = b.values();
    Values lowered(m * k), expected(m * n);
    for (int64_t i = 0; i < m * k; i++) lowered[i] = 2 * av[i % k * m + i / k] - 4;
    for (int64_t i = 0; i < m * n; i++) expected[i] = dot(lowered, i / n, bv, i % n, k);
    check(three_routes(&a.tensor(), &b.tensor(), &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_CASE("the application's own Halide pipelines and handlers are left alone") {
    static int errors = 0;
    const halide_error_handler_t previous = halide_set_error_handler([](void *, const char *) { errors++; });
    Halide::Runtime::Buffer<float, 1> x(4), doubled(4), too_long(5);
    x.fill(3);
    CHECK(verify({product_in("bf16", 1, 1, 1)}, SYLVITE_HOST).empty());
    CHECK((stock(x, doubled) == 0 && doubled(3) == 6));

    const Array a(SYLVITE_BF16, {1, 4}, SYLVITE_HOST), out(SYLVITE_F32, {2, 1}, SYLVITE_HOST);
    CHECK(gated_product(&a.tensor(), &a.tensor(), &a.tensor(), &out.tensor(), nullptr) == SYLVITE_INVALID_ARGUMENT);
    CHECK(errors == 0);
    CHECK((stock(x, too_long) != 0 && errors == 1));
    halide_set_error_handler(previous);
}

} // namespace
} // namespace sylvite::oracle
