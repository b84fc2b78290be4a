// Pipelines that the TensorCores autoscheduler scheduled, in Sylvite's build and in Halide's.
#include "auto_centred.h"
#include "auto_classifier.h"
#include "auto_float_product.h"
#include "auto_linear.h"
#include "auto_smoothed.h"
#include "auto_unestimated.h"
#include "halide_classifier.h"
#include "halide_smoothed.h"
#include "pasted_float_product.h"
#include "pasted_smoothed.h"
#include "planning/families.h"
#include "tests/runtime/support.h"

#include <HalideBuffer.h>

#include <numeric>

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;
using Halide::Runtime::Buffer;

Values less_each_rows_peak(Values matrix, int64_t columns) {
    for (auto row = matrix.begin(); row != matrix.end(); row += columns) {
        const double peak = *std::max_element(row, row + columns);
        std::for_each(row, row + columns, [&](double &value) { value -= peak; });
    }
    return matrix;
}

struct Classifier {
    static constexpr int m = 150, width = 72, hidden = 200, classes = 90;
    Array x, first, second, bias;

    explicit Classifier(sylvite_memory memory)
        : x(integers(SYLVITE_BF16, {m, width}, memory, -2, 1)),
          first(integers(SYLVITE_BF16, {hidden, width}, memory, -1, 1)),
          second(integers(SYLVITE_BF16, {classes, hidden}, memory, -2, 2)),
          bias(integers(SYLVITE_F32, {hidden}, memory, -3, 9)) {}

    Values expected() {
        Values middle = product_of(less_each_rows_peak(x.values(), width), first.values(), m, hidden);
        const Values biases = bias.values();
        for (size_t i = 0; i < middle.size(); i++) middle[i] = std::clamp(middle[i] + biases[i % hidden], 0.0, 6.0);
        return less_each_rows_peak(product_of(middle, second.values(), m, classes), classes);
    }
};

struct Smoothed {
    static constexpr int m = 200, n = 300, k = 136;
    Array a, b;

    explicit Smoothed(sylvite_memory memory)
        : a(integers(SYLVITE_F16, {m + 2, k}, memory, -2, 2)), b(integers(SYLVITE_F16, {n + 2, k}, memory, -2, 3)) {}

    Values expected() {
        const Values product = product_of(a.values(), b.values(), m + 2, n + 2);
        Values sums(size_t{m} * n);
        for (int i = 0; i < m * n; i++)
            for (int tap = 0; tap < 9; tap++) sums[i] += product[(i / n + tap / 3) * (n + 2) + i % n + tap % 3];
        return sums;
    }
};

std::vector<std::string> described_variants(const sylvite_pipeline *pipeline) {
    std::vector<std::string> all;
    for (const sylvite_variant &variant : variants_of(pipeline))
        all.push_back(std::string(variant.func) + " " + variant.name + " " + variant.instruction);
    return all;
}

/// A host array, as Halide's runtime takes it.
Buffer<> as_buffer(const Array &array) {
    const Tensor &t = array.tensor();
    std::vector<halide_dimension_t> shape;
    for (int d = t.rank - 1; d >= 0; d--) shape.emplace_back(0, t.shape[d], t.strides[d]);
    const halide_type_t type(t.type == SYLVITE_BF16 ? halide_type_bfloat : halide_type_float,
                             8 * sylvite_type_bytes(t.type));
    Buffer<> buffer(type, t.data, t.rank, shape.data());
    buffer.set_host_dirty();
    return buffer;
}

/// Counts the elements of `out`, which may be a crop, that differ from those of the whole.
int differences(Buffer<float, 2> &out, const Values &whole, int columns) {
    int count = 0;
    REQUIRE(out.device_dirty());
    REQUIRE(out.copy_to_host() == 0);
    out.for_each_element([&](int n, int m) { count += out(n, m) == whole[m * columns + n] ? 0 : 1; });
    return count;
}

TEST_ON_BOTH(classifier, "an autoscheduled pipeline of products and row kernels is right") {
    Classifier c(memory);
    Array out(SYLVITE_F32, {Classifier::m, Classifier::classes}, memory);
    check(auto_classifier(&c.x.tensor(), &c.first.tensor(), &c.second.tensor(), &c.bias.tensor(), &out.tensor(),
                          nullptr));
    CHECK_THAT(out.mismatch(c.expected()), Equals(""));
}

TEST_ON_BOTH(smoothed, "so is one with a part for a stock autoscheduler, and its pasted schedule") {
    for (const auto &pipeline : {auto_smoothed, pasted_smoothed}) {
        Smoothed s(memory);
        Array out(SYLVITE_F32, {Smoothed::m, Smoothed::n}, memory);
        check(pipeline(&s.a.tensor(), &s.b.tensor(), &out.tensor(), nullptr));
        CHECK_THAT(out.mismatch(s.expected()), Equals(""));
    }
}

const std::array float_products = {auto_float_product, pasted_float_product, auto_unestimated};
constexpr std::array<std::array<int64_t, 3>, 3> awkward_sizes = {{{1, 1, 1}, {5, 3, 7}, {131, 77, 37}}};

TEST_ON_BOTH(float_product, "a pipeline that is all the fallback's is right, with estimates or none") {
    for (const auto &[m, n, k] : awkward_sizes) {
        Array a = integers(SYLVITE_F32, {m, k}, memory, -2, 2), b = integers(SYLVITE_F32, {n, k}, memory, -2, 3);
        Values expected = product_of(a.values(), b.values(), m, n);
        for (double &value : expected) value = std::max(value, 0.0);
        for (const auto &pipeline : float_products) {
            Array out(SYLVITE_F32, {m, n}, memory);
            check(pipeline(&a.tensor(), &b.tensor(), &out.tensor(), nullptr));
            CHECK_THAT(out.mismatch(expected), Equals(""));
        }
    }
}

TEST_ON_BOTH(centred, "a fallback may add Funcs of its own") {
    Array x = integers(SYLVITE_F32, {131, 77}, memory, -2, 3), out(SYLVITE_F32, {131, 77}, memory);
    Values expected = x.values();
    const double total = std::reduce(expected.begin(), expected.end());
    for (double &value : expected) value -= total;
    check(auto_centred(&x.tensor(), &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch(expected), Equals(""));
}

TEST_CASE("the fallback's schedule takes sizes that are smaller than its tiles, or no multiple of them") {
    const Device device = planning::typical_device(90);
    Options options;
    options.dry_run = &device;
    for (const auto &[m, n, k] : awkward_sizes) {
        ImaginaryMemory memory;
        const auto matrix = [&](int64_t rows, int64_t columns) {
            return memory.place(SYLVITE_F32, {rows, columns}, {.align = 1});
        };
        const Tensor a = matrix(m, k), b = matrix(n, k), out = matrix(m, n);
        for (const auto &pipeline : float_products) CHECK_NOTHROW(check(pipeline(&a, &b, &out, &options)));
    }
}

TEST_CASE("the pasted schedule gives the same variants") {
    CHECK(described_variants(pasted_float_product_pipeline()) == described_variants(auto_float_product_pipeline()));
    CHECK(described_variants(pasted_smoothed_pipeline()) == described_variants(auto_smoothed_pipeline()));
}

TEST_CASE("the autoscheduler gives each family a few variants on tensor cores") {
    const std::vector<sylvite_variant> all = variants_of(auto_linear_pipeline());
    for (const auto &family : {std::pair<std::string, std::string>("sm_80", "HMMA"),
                               {"sm_90a", "HGMMA"},
                               {"sm_100f", "UTCHMMA"},
                               {"sm_120f", "HMMA"}}) {
        const auto count = std::ranges::count_if(all, [&](const sylvite_variant &variant) {
            return family.first == variant.architecture && family.second == variant.instruction;
        });
        CHECK((count >= 2 && count <= 10));
    }
}

TEST_CASE("in Halide's own build, Buffers work as usual, cropped ones too", "[gpu]") {
    need_gpu();
    for (const int first : {0, 37}) {
        Classifier c(SYLVITE_HOST);
        Buffer<float, 2> out(Classifier::classes, Classifier::m - first);
        out.set_min(0, first);
        REQUIRE(halide_classifier(as_buffer(c.x), as_buffer(c.first), as_buffer(c.second), as_buffer(c.bias), out) ==
                0);
        CHECK(differences(out, c.expected(), Classifier::classes) == 0);

        Smoothed s(SYLVITE_HOST);
        Buffer<float, 2> smooth(Smoothed::n - first, Smoothed::m - first);
        smooth.set_min(first, first);
        REQUIRE(halide_smoothed(as_buffer(s.a), as_buffer(s.b), smooth) == 0);
        CHECK(differences(smooth, s.expected(), Smoothed::n) == 0);
    }
}

TEST_CASE("in Halide's own build, a bounds query needs no GPU") {
    Classifier c(SYLVITE_HOST);
    Buffer<> x(halide_type_t(halide_type_bfloat, 16), nullptr, Classifier::width, 0);
    Buffer<float, 2> out(Classifier::classes, 7);
    REQUIRE(halide_classifier(x, as_buffer(c.first), as_buffer(c.second), as_buffer(c.bias), out) == 0);
    CHECK(x.dim(1).extent() == 7);
}

} // namespace
} // namespace sylvite::oracle
