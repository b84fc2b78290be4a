// Outputs of a product that go to computed places, and folds that its epilogue loops over.
#include "backend/routes/contraction/match.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Projection {
    ImageParam x{BFloat(16), 2, "x"}, w{BFloat(16), 2, "w"}, slots{Int(32), 1, "slots"};
    Var n{"n"}, m{"m"};
    RDom k{0, x.dim(0).extent(), "k"}, each{0, 64, 0, x.dim(1).extent(), "each"};
    Func product{"product"}, out{"out"}, cache{"cache"};
    Expr slot = clamp(slots(each.y), 0, 99);

    Projection() {
        product(n, m) += cast<float>(x(k, m)) * cast<float>(w(k, n));
        cache(n, m) = undef<float>();
    }

    /// How many outputs the kernel has.
    size_t match(const std::vector<Func> &outputs) {
        Algorithm algorithm(Pipeline(outputs), true);
        const MatchOptions adopting{Precision::exact, [](const Function &) { return true; }};
        return match_contraction(algorithm, contraction_output(algorithm, product.function()), adopting).outputs.size();
    }

    size_t match_racing() {
        out(n, m) = product(n, m);
        cache.update().allow_race_conditions();
        return match({out, cache});
    }
};

TEST_CASE_METHOD(Projection, "a scatter joins a kernel only if its order does not matter") {
    out(n, m) = product(n, m);
    SECTION("from the sum") {
        cache(each.x, slot) = product(each.x, each.y);
        CHECK_THROWS_WITH(match({out, cache}), ContainsSubstring("cache.update().allow_race_conditions()"));
    }
    SECTION("from the output") {
        cache(each.x, slot) = out(each.x, each.y);
        CHECK(match({out, cache}) == 1);
    }
    cache.update().allow_race_conditions();
    CHECK(match({out, cache}) == 2);
}

TEST_CASE_METHOD(Projection, "a scatter is refused with its rule") {
    SECTION("alone") {
        cache(each.x, slot) = product(each.x, each.y);
        CHECK_THROWS_WITH(match({cache}), ContainsSubstring("another output that covers the whole product"));
    }
    SECTION("at a pure variable") {
        const RDom row(0, x.dim(1).extent());
        cache(n, clamp(slots(row), 0, 99)) = product(n, row);
        CHECK_THROWS_WITH(match_racing(), ContainsSubstring("give its RDom a dimension for each"));
    }
    SECTION("of other columns") {
        cache(each.x, slot) = product(each.x + 64, each.y);
        CHECK_THROWS_WITH(match_racing(), ContainsSubstring("read the sum at just those"));
    }
    SECTION("at a place that a sum chooses") {
        cache(each.x, clamp(cast<int>(product(each.x, each.y)), 0, 99)) = product(each.x, each.y);
        CHECK_THROWS_WITH(match_racing(), ContainsSubstring("must depend on no sum"));
    }
}

TEST_CASE_METHOD(Projection, "an epilogue loops over a fold only if that is unrolled") {
    Func total("total");
    total(m) += cast<float>(x(k, m));
    out(n, m) = product(n, m) - total(m);
    CHECK_THROWS_AS(match({out}), BuildError);
    total.update().unroll(k, 8);
    CHECK(match({out}) == 1);
}

TEST_CASE_METHOD(Projection, "an unrolled product is still a product") {
    product.update().unroll(k, 8);
    out(n, m) = product(n, m);
    CHECK(match({out}) == 1);
}

} // namespace
} // namespace sylvite::backend
