// Users' own pipelines, at the ends of FP32's range and of Halide's strides.
#include "corners.h"
#include "matrix_total.h"
#include "special_values.h"
#include "staged_total.h"
#include "tests/runtime/support.h"

namespace sylvite::oracle {
namespace {

using Catch::Matchers::Equals;

TEST_ON_BOTH(special_functions, "erf and pow are right at huge arguments, infinities and NaN") {
    const Values ends = {0, 0.5, -2, 3, 0x1p30, -0x1p100, INFINITY, -INFINITY, NAN};
    const int64_t count = std::ssize(ends) * std::ssize(ends);
    Array x(SYLVITE_F32, {count}, memory), y(SYLVITE_F32, {count}, memory), out(SYLVITE_F32, {2, count}, memory);
    x.fill([&](int64_t i) { return ends[i % ends.size()]; });
    y.fill([&](int64_t i) { return ends[i / ends.size()]; });
    check(special_values(&x.tensor(), &y.tensor(), &out.tensor(), nullptr));
    Values expected, slack;
    for (int64_t i = 0; i < 2 * count; i++) {
        const double base = ends[i % count % ends.size()];
        expected.push_back(i < count ? std::erf(base) : std::pow(base, ends[i % count / ends.size()]));
        slack.push_back(std::abs(expected.back()) > 1e39 ? 0 : 1e-6 * std::abs(expected.back()));
    }
    CHECK_THAT(out.mismatch(expected, slack), Equals(""));
}

TEST_CASE("on the CPU, a user's long sum keeps growing, and a schedule within it still holds") {
    constexpr int64_t side = 5000;
    const Array row = constant(SYLVITE_F32, {side}, SYLVITE_HOST, 1);
    Array out(SYLVITE_F32, {}, SYLVITE_HOST);
    Tensor ones(row.tensor().data, SYLVITE_F32, {side, side}, SYLVITE_HOST);
    ones.strides[0] = 0;
    check(matrix_total(&ones, &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch({2.0 * side * side}), Equals(""));
    ones.shape[0] = 3;
    check(staged_total(&ones, &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch({2.0 * side * 3}), Equals(""));
}

TEST_ON_BOTH(wide_intermediate, "an intermediate whose stride would overflow is refused") {
    Array out(SYLVITE_I32, {2}, memory);
    check(corners(5, &out.tensor(), nullptr));
    CHECK_THAT(out.mismatch({8, 10}), Equals(""));
    CHECK(corners(65537, &out.tensor(), nullptr) != SYLVITE_OK);
    CHECK_THAT(sylvite_last_error(), ContainsSubstring("intermediate") && ContainsSubstring("2147483647"));
}

} // namespace
} // namespace sylvite::oracle
