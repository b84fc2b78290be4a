#include "block_totals.h"
#include "cached_product.h"
#include "tests/runtime/support.h"

#include <numeric>

namespace sylvite::oracle {
namespace {

TEST_ON_BOTH(scattered, "a product's kernel may fold a load, and write some results at computed places") {
    constexpr int64_t n = 208, k = 128, places = 170, untouched = 77;
    // Whole runs of 8 columns, runs that are cut, and none.
    for (const auto &[m, first, width, folded] :
         {std::array<int64_t, 4>{150, 64, 128, 9}, {1, 80, 128, 4}, {37, 3, 200, 1}, {20, 8, 13, 0}, {9, 0, 0, 5}}) {
        Array x = integers(SYLVITE_BF16, {m, k}, memory, -2, 2), weight = integers(SYLVITE_BF16, {n, k}, memory, -2, 3);
        Array parts = integers(SYLVITE_F32, {m, 9}, memory, -1, 2), slots(SYLVITE_I32, {m}, memory);
        const auto slot_of = [](int64_t row) { return row % 7 == 5 ? -1 : (row * 33 + 4) % places; };
        slots.fill(slot_of);
        const Values xv = x.values(), weights = weight.values(), all_parts = parts.values();
        Values expected(m * n), expected_cache(places * n, untouched);
        for (int64_t row = 0; row < m; row++)
            for (int64_t column = 0; column < n; column++) {
                const double value = std::inner_product(&xv[row * k], &xv[row * k] + k, &weights[column * k], 0.0) *
                                     std::accumulate(&all_parts[row * 9], &all_parts[row * 9] + folded, 0.0);
                expected[row * n + column] = value;
                if (slot_of(row) >= 0 && column >= first && column < first + width)
                    expected_cache[slot_of(row) * n + column - first] = value;
            }
        Tensor some_parts = parts.tensor();
        some_parts.shape[1] = folded;
        for (const std::string &variant : variants_for(cached_product_pipeline(), memory)) {
            CAPTURE(variant, m, first, width);
            Array out(SYLVITE_BF16, {m, n}, memory), cache = constant(SYLVITE_BF16, {places, n}, memory, untouched);
            Tensor window = cache.tensor();
            window.shape[1] = width;
            Choice choice;
            Options options = forcing(variant);
            options.choice = &choice;
            check(cached_product(&x.tensor(), &weight.tensor(), &some_parts, &slots.tensor(), static_cast<int>(first),
                                 &out.tensor(), &window, &options));
            CHECK_THAT(out.mismatch(expected) + cache.mismatch(expected_cache), Catch::Matchers::Equals(""));
            CHECK_THAT(choice.variant, !ContainsSubstring("+"));
        }
    }
}

TEST_ON_BOTH(totals_alone, "a row kernel may write totals of blocks that nothing else uses") {
    for (const int64_t width : {32, 4192}) {
        Array x = integers(SYLVITE_BF16, {5, width}, memory, -3, 5);
        Values expected = x.values(), expected_totals(5 * width / 32);
        for (size_t i = 0; i < expected.size(); i++)
            expected_totals[i / 32] += std::exchange(expected[i], 2 * expected[i]);
        for (const std::string &variant : variants_for(block_totals_pipeline(), memory)) {
            Array doubled(SYLVITE_F32, {5, width}, memory), totals(SYLVITE_F32, {5, width / 32}, memory);
            const Options options = forcing(variant);
            check(block_totals(&x.tensor(), &doubled.tensor(), &totals.tensor(), &options));
            CHECK_THAT(doubled.mismatch(expected) + totals.mismatch(expected_totals), Catch::Matchers::Equals(""));
        }
    }
}

} // namespace
} // namespace sylvite::oracle
