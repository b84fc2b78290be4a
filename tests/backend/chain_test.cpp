#include "backend/routes/chain/divisions.h"
#include "backend/routes/chain/masks.h"
#include "backend/routes/chain/match.h"
#include "backend/routes/chain/operands.h"
#include "backend/routes/chain/tiling.h"
#include "compiler/autoscheduler/autoschedule.h"
#include "compiler/autoscheduler/partition.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include <random>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Attention {
    ImageParam q{BFloat(16), 3, "q"}, k{BFloat(16), 3, "k"}, v{BFloat(16), 3, "v"}, marks{Int(32), 1, "marks"};
    Var c{"c"}, j{"j"}, i{"i"}, h{"h"};
    RDom d{0, q.dim(0).extent(), "d"}, key{0, k.dim(1).extent(), "key"};
    Expr kv_head = h, is_visible = const_true();
    Func query{"query"}, logit{"logit"}, peak{"peak"}, out{"out"};

    void define_peak() {
        if (!query.defined()) query(c, i, h) = q(c, i, h);
        const Expr score = sum(cast<float>(query(d, i, h)) * cast<float>(k(d, j, kv_head)), "score");
        logit(j, i, h) = select(is_visible, score, Float(32).min());
        peak(i, h) = maximum(logit(key, i, h), "highest");
    }

    void define(const std::function<Expr(const Expr &)> &weight_of = [](const Expr &x) { return exp(x); }) {
        define_peak();
        const Expr weight = weight_of(logit(key, i, h) - peak(i, h));
        out(c, i, h) =
            cast<bfloat16_t>(sum(cast<float>(cast<bfloat16_t>(weight)) * cast<float>(v(c, key, kv_head)), "mixed") /
                             sum(weight, "total"));
    }

    Chain match() {
        Algorithm algorithm(Pipeline(out), true);
        return match_chain(algorithm, {out.function()});
    }

    ChainMask mask() {
        define();
        Algorithm algorithm(Pipeline(out), true);
        return solve_mask(algorithm, match_chain(algorithm, {out.function()}));
    }
};

/// Heads come first among the rows, since the masks here don't vary along them.
Expr at_query(const Expr &e, int query, int key = 0) {
    return simplify(substitute({{chain_axis::row(1), query}, {chain_axis::key, key}}, e));
}

TEST_CASE_METHOD(Attention, "plain attention is a maximum, a sum and a product, all in one pass") {
    define();
    const Chain chain = match();
    CHECK(chain.folds.size() == 2);
    CHECK(chain.terms == 1);
    CHECK(equal(chain.exponent, chain_axis::score));
    CHECK(equal(chain.weight, streamed::exponential));
    CHECK(chain.mask.empty());
}

TEST_CASE_METHOD(Attention, "masks that are intervals need no survey") {
    std::pair<int, int> expected;
    SECTION("causal") {
        std::tie(is_visible, expected) = std::pair(j <= i, std::pair(0, 201));
    }
    SECTION("a window") {
        std::tie(is_visible, expected) = std::pair(i - j < 32 && !(j > i), std::pair(169, 201));
    }
    SECTION("chunks") {
        std::tie(is_visible, expected) = std::pair(j / 64 == i / 64, std::pair(192, 256));
    }
    SECTION("a prefix") {
        std::tie(is_visible, expected) = std::pair(j < 300 || j <= i, std::pair(0, 300));
    }
    const ChainMask solved = mask();
    CHECK(is_const_one(solved.pointwise));
    CHECK(as_const_int(at_query(solved.begin, 200)) == expected.first);
    CHECK(as_const_int(at_query(solved.end, 200)) == expected.second);
}

TEST_CASE("a random mask is exactly its interval and what is left") {
    std::minstd_rand random(7);
    const auto number = [&](int most) { return static_cast<int>(random() % most); };
    for (int trial = 0; trial < 40; trial++) {
        Attention a;
        const std::function<Expr(int)> draw = [&](int depth) -> Expr {
            const std::array<Expr, 6> sides = {a.j, a.j * 2, a.j / 4, a.j % 5, 11 - a.j, min(a.j, 9)};
            const Expr &left = sides.at(number(6));
            const Expr right = a.i * number(2) + number(9);
            switch (number(depth > 0 ? 7 : 3)) {
            case 0: return left < right;
            case 1: return left >= right;
            case 2: return left == right;
            case 3: return !draw(depth - 1);
            case 4: return draw(depth - 1) || draw(depth - 1);
            case 5: return select(a.i < 4, draw(depth - 1), draw(depth - 1));
            default: return draw(depth - 1) && draw(depth - 1);
            }
        };
        a.is_visible = draw(2);
        const ChainMask solved = a.mask();
        const Expr key = variable(chain_axis::key),
                   derived = key >= solved.begin && key < solved.end && solved.pointwise;
        CAPTURE(a.is_visible, derived);
        int wrong = 0;
        for (const int query : {0, 3, 6})
            for (int j = 0; j < 16; j++)
                wrong += equal(at_query(derived, query, j),
                               simplify(substitute({{a.i.name(), query}, {a.j.name(), j}}, a.is_visible)))
                             ? 0
                             : 1;
        CHECK(wrong == 0);
    }
}

TEST_CASE_METHOD(Attention, "a loaded mask is surveyed within its interval") {
    is_visible = j <= i && marks(i) == marks(j);
    const ChainMask solved = mask();
    CHECK(has_access(solved.pointwise));
    CHECK(as_const_int(at_query(solved.end, 7)) == 8);
    CHECK(is_const_zero(varies_along(solved.pointwise, 0)));
}

TEST_CASE_METHOD(Attention, "heads that read the same keys share a tile") {
    int sharers = 4;
    SECTION("by a quotient") {
        kv_head = h / 4;
    }
    SECTION("by a ratio") {
        kv_head = h * 8 / 32;
    }
    SECTION("unless they alternate") {
        std::tie(kv_head, sharers) = std::pair(h % 8, 1);
    }
    define();
    CHECK(as_const_int(simplify(match().rows[0].sharers)) == sharers);
}

TEST_CASE_METHOD(Attention, "what is no chain is told what to change") {
    const char *message = "";
    SECTION("a term that does not factor") {
        define([](const Expr &x) { return 1 / (1 + x * x); });
        message = "may use such a result only as a factor";
    }
    SECTION("FP32 queries") {
        query(c, i, h) = cast<float>(q(c, i, h)) + 0.5F;
        define();
        message = "cast it to 16 bits";
    }
    SECTION("no second product") {
        define_peak();
        out(c, i, h) = peak(i, h) + c;
        message = "has no sum of weights times values";
    }
    CHECK_THROWS_WITH(match(), ContainsSubstring(message));
}

TEST_CASE_METHOD(Attention, "a division by a launch constant becomes a multiplication with the same result") {
    define();
    Algorithm algorithm(Pipeline(out), true);
    Param<int> divisor("divisor");
    const Expr dividend = variable(chain_axis::key);
    const Expr multiplied = with_divisions_multiplied(algorithm, dividend / divisor),
               remainder = with_divisions_multiplied(algorithm, dividend % divisor);
    CHECK(!contains(multiplied + remainder, [](const Expr &e) {
        return (e.as<Div>() != nullptr || e.as<Mod>() != nullptr) && !is_launch_constant(e);
    }));
    Buffer<int> numbers(64);
    std::mt19937 random(3);
    for (int index = 0; index < 64; index++) numbers(index) = static_cast<int>(random()) >> index % 32;
    std::ranges::copy(std::array{0, 1, -1, 2, 16, -16, 7, (1 << 30) + 1, INT32_MAX, INT32_MIN + 1}, numbers.data());
    Func both("both");
    both(j) =
        Tuple(substitute(chain_axis::key, numbers(j), multiplied), substitute(chain_axis::key, numbers(j), remainder));
    for (const int by : numbers) {
        divisor.set(by);
        const Realization found = both.realize({64});
        for (int index = 0; index < 64; index++) {
            CAPTURE(numbers(index), by);
            CHECK(Buffer<int>(found[0])(index) == Halide::Internal::div_imp(numbers(index), by));
            CHECK(Buffer<int>(found[1])(index) == Halide::Internal::mod_imp(numbers(index), by));
        }
    }
}

TEST_CASE_METHOD(Attention, "a chain's illegal tiles are told what to change") {
    query(c, i, h) = q(c, i, h) + q(c, i, 0);
    define();
    const auto shapes = [&](int rows, int keys, int size, bool gathers, bool is_paired = false) {
        ChainDirective directive;
        std::tie(directive.family, directive.rows, directive.keys, directive.size, directive.gathers) =
            std::tuple(Sm::Hopper, rows, keys, size, gathers);
        directive.is_paired = is_paired;
        return chain_shapes(directive, match(), {90, 'a'});
    };
    CHECK(shapes(128, 0, 128, true).size() > 1);
    CHECK_THROWS_WITH(shapes(128, 0, 128, false), ContainsSubstring("add gather()"));
    CHECK_THROWS_WITH(shapes(96, 0, 128, true), ContainsSubstring("64 or 128"));
    CHECK_THROWS_WITH(shapes(128, 0, 80, true), ContainsSubstring("64, 128, 192 or 256"));
    CHECK_THROWS_WITH(shapes(128, 256, 128, true), ContainsSubstring("use a smaller tile"));
    CHECK(shapes(64, 0, 128, true, true)[0].shared_bytes <= 113 * 1024);
    CHECK_THROWS_WITH(shapes(128, 0, 128, true, true), ContainsSubstring("with paired() it must have 64"));
}

TEST_CASE_METHOD(Attention, "a streamed chain has 16 rows, and stages that fit") {
    define();
    ChainDirective directive;
    std::tie(directive.family, directive.rows, directive.is_streamed) = std::tuple(Sm::Hopper, 16, true);
    const auto shapes = [&] { return chain_shapes(directive, match(), {90, 'a'}); };
    for (const ChainShape &shape : shapes()) CHECK(shape.blocks_per_sm * (shape.shared_bytes + 1024) <= 228 * 1024);
    CHECK(shapes()[0].name() == "chain_16x64_d128_streamed");
    directive.is_paired = true;
    CHECK_THROWS_WITH(shapes(), ContainsSubstring("neither paired() nor any_size()"));
    directive.rows = 64;
    CHECK_THROWS_WITH(shapes(), ContainsSubstring("with streamed() it must have 16 rows"));
}

TEST_CASE_METHOD(Attention, "a key's loaded index is read early, unless a select guards it") {
    const ImageParam table(Int(32), 1, "table");
    const Param<bool> has_table("has_table");
    const auto early_for = [&](const Expr &place) {
        Func keys("keys"), score("score"), mixed("mixed");
        keys(c, j, h) = cast<float>(k(c, clamp(place, 0, 99), h / 4));
        score(j, i, h) = sum(cast<float>(q(d, i, h)) * keys(d, j, h));
        mixed(c, i, h) = sum(cast<float>(cast<bfloat16_t>(score(key, i, h))) * keys(c, key, h));
        Algorithm algorithm(Pipeline(mixed), true);
        return early_indices(match_chain(algorithm, {mixed.function()}));
    };
    CHECK(early_for(table(j)).of_key.size() == 1);
    CHECK(early_for(table(j)).of_row.size() == 1);
    CHECK(early_for(select(has_table, table(j), j)).of_key.empty());
}

TEST_CASE_METHOD(Attention, "the autoscheduler finds a chain between two projections") {
    const ImageParam w(BFloat(16), 3, "w");
    const RDom width(0, w.dim(0).extent(), "width"), across(0, 64, 0, 8, "across");
    query(c, i, h) = cast<bfloat16_t>(sum(cast<float>(q(width, i, 0)) * cast<float>(w(width, c, h)), "projected"));
    define();
    Func result("result");
    result(c, i) = sum(cast<float>(out(across.x, i, across.y)) * cast<float>(w(across.x, across.y, c)), "joined");
    Algorithm algorithm(Pipeline(result), true);
    const Partition parts = partition(algorithm, Estimates(algorithm));
    REQUIRE(parts.chains.kernels.size() == 1);
    CHECK(names_of(parts.chains.kernels[0]) == "{out}");
    CHECK(names_of(parts.contractions) == "{query, result}");
    CHECK((parts.row_kernels.empty() && parts.leftovers.empty() && parts.notes.empty()));
}

TEST_CASE_METHOD(Attention, "an autoscheduled chain takes any size") {
    define();
    Pipeline pipeline(out);
    CHECK_THAT(autoschedule(pipeline, Target("host-cuda"), {}, {}, true), ContainsSubstring(".any_size()"));
}

TEST_CASE_METHOD(Attention, "the autoscheduler says why it stores attention's scores") {
    define([](const Expr &x) { return 1 / (1 + x * x); });
    Algorithm algorithm(Pipeline(out), true);
    const Partition parts = partition(algorithm, Estimates(algorithm));
    CHECK(parts.chains.kernels.empty());
    CHECK_THAT(join(parts.notes), ContainsSubstring("`score` is stored, since it starts no chain"));
}

} // namespace
} // namespace sylvite::backend
