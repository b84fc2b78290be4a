#include "compiler/autoscheduler/autoschedule.h"
#include "compiler/autoscheduler/partition.h"

#include <sylvite/fp8.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Unscheduled {
    ImageParam x{BFloat(16), 2, "x"}, w{BFloat(16), 2, "w"}, v{BFloat(16), 2, "v"}, y{Float(32), 2, "y"};
    Var n{"n"}, m{"m"};
    RDom k{0, x.dim(0).extent(), "k"};
    Func out{"out"}, product{"product"};
    std::string reasons;

    Unscheduled() { product(n, m) += cast<float>(x(k, m)) * cast<float>(w(k, n)); }

    /// As "contractions | row kernels | the rest".
    std::string split(const std::vector<Func> &outputs) {
        Algorithm algorithm(Pipeline(outputs), true);
        const Partition parts = partition(algorithm, Estimates(algorithm));
        std::vector<std::string> rows;
        std::vector<Function> rest;
        for (const std::vector<Function> &kernel : parts.row_kernels) rows.push_back(names_of(kernel));
        for (const Leftover &leftover : parts.leftovers) {
            rest.push_back(leftover.func);
            reasons += leftover.reason;
        }
        return concat(names_of(parts.contractions), " | ", join(rows, ""), " | ", names_of(rest));
    }

    std::vector<TensorCoreDirective> cover(abi::Architecture architecture, const CompilesFast &compiles_fast) {
        Algorithm algorithm(Pipeline(out), true);
        return cover_shapes(algorithm, match_contraction(algorithm, out.function()), Estimates(algorithm), architecture,
                            Sm::Hopper, {}, compiles_fast);
    }
};

TEST_CASE_METHOD(Unscheduled, "an epilogue is fused, with both sums of a gate") {
    Func up("up");
    up(n, m) += cast<float>(x(k, m)) * cast<float>(v(k, n));
    out(n, m) = cast<bfloat16_t>(max(product(n, m), 0) * up(n, m) + y(n, m));
    CHECK(split({out}) == "{out} |  | {}");
}

TEST_CASE_METHOD(Unscheduled, "two sums that share no operand take two kernels") {
    out(n, m) = product(n, m) + sum(cast<float>(v(k, m)) * cast<float>(x(k, n)));
    CHECK(split({out}) == "{product, out} |  | {}");
}

TEST_CASE_METHOD(Unscheduled, "a product before a reduction is stored at its narrowest") {
    Func narrow("narrow"), wide("wide");
    narrow(n, m) = cast<bfloat16_t>(product(n, m));
    wide(n, m) = cast<float>(narrow(n, m));
    const RDom r(0, w.dim(1).extent());
    out(n, m) = wide(n, m) / sum(wide(r, m));
    CHECK(split({out}) == "{narrow} | {out} | {}");
}

TEST_CASE_METHOD(Unscheduled, "a quantized operand and its scale are one row kernel") {
    const ImageParam weight(UInt(8), 2, "weight");
    Func scale("scale"), codes("codes");
    scale(m) = maximum(abs(y(k, m)), "peak") / 448;
    codes(n, m) = encode_e4m3(y(n, m) / scale(m));
    out(n, m) = sum(decode_e4m3(codes(k, m)) * decode_e4m3(weight(k, n))) * scale(m);
    CHECK(split({out}) == "{out} | {peak, codes} | {}");
}

TEST_CASE_METHOD(Unscheduled, "a reduction of another row is a kernel of its own") {
    out(n, m) = y(n, m) * sum(cast<float>(x(k, m)), "total");
    CHECK(split({out}) == "{} | {total}{out} | {}");
}

TEST_CASE_METHOD(Unscheduled, "the largest output is found by the kernel that writes them") {
    Func peak("peak");
    out(n, m) = product(n, m);
    const RDom all(0, out.output_buffer().dim(0).extent(), 0, out.output_buffer().dim(1).extent());
    peak() = 0.0F;
    peak() = max(peak(), abs(product(all.x, all.y)));
    CHECK(split({out, peak}) == "{out} |  | {}");
}

TEST_CASE_METHOD(Unscheduled, "what fits neither form is left, with a reason") {
    SECTION("an FP64 product") {
        out(n, m) += cast<double>(y(k, m)) * cast<double>(y(n, k));
        CHECK(split({out}) == "{} |  | {out}");
        CHECK_THAT(reasons, ContainsSubstring("sums in float64"));
    }
    SECTION("a histogram") {
        out(n) = 0;
        out(clamp(cast<int>(y(k, 0)), 0, 9)) += 1;
        CHECK(split({out}) == "{} |  | {out}");
        CHECK_THAT(reasons, ContainsSubstring("is updated at"));
    }
    SECTION("a long chain of stencils") {
        Func last = product;
        for (int i = 0; i < 40; i++) {
            Func next("stencil");
            next(n, m) = last(n - 1, m) + last(n, m + 1) + last(n + 1, m);
            last = next;
        }
        CHECK_THAT(split({last}), Catch::Matchers::StartsWith("{product} |  | {stencil, "));
        CHECK_THAT(reasons, ContainsSubstring("a stencil over `product`"));
    }
}

TEST_CASE_METHOD(Unscheduled, "a pipeline that has a schedule is refused") {
    out(n, m) = product(n, m);
    out.parallel(m);
    CHECK_THROWS_WITH(split({out}), ContainsSubstring("`out` has a schedule already"));
}

TEST_CASE_METHOD(Unscheduled, "the first variant suits the estimates") {
    const auto always = [](const TensorCoreDirective &) { return true; };
    out(n, m) = product(n, m);
    x.set_estimates({{0, 8192}, {0, 8192}});
    out.set_estimates({{0, 8192}, {0, 8192}});
    const std::vector<TensorCoreDirective> chosen = cover({90, 'a'}, always);
    REQUIRE(chosen.size() >= 3);
    CHECK(chosen[0].tile.value_or(std::array{0, 0, 0})[0] >= 128);
    CHECK(std::ranges::any_of(chosen, [](const TensorCoreDirective &d) { return d.max_splits > 1; }));
}

TEST_CASE_METHOD(Unscheduled, "a variant that would spill gives way to the next best") {
    out(n, m) = product(n, m);
    const auto chosen = cover({90, 'a'}, [](const TensorCoreDirective &d) { return !d.ping_pong; });
    CHECK(!chosen.empty());
    CHECK(std::ranges::none_of(chosen, &TensorCoreDirective::ping_pong));
}

TEST_CASE("the autoscheduler's parameters are checked") {
    CHECK(AutoOptions::parse({{"variants", "3"}}).cover.most_variants == 3);
    CHECK_THROWS_WITH(AutoOptions::parse({{"variants", "0"}}),
                      ContainsSubstring("autoscheduler.variants is `0`, but must be from 1"));
    CHECK_THROWS_WITH(AutoOptions::parse({{"fallback", "Adams2019"}}), ContainsSubstring("Mullapudi2016"));
    CHECK_THROWS_WITH(AutoOptions::parse({{"colour", "red"}}),
                      ContainsSubstring("autoscheduler.colour is no parameter"));
}

} // namespace
} // namespace sylvite::backend
