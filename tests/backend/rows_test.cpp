#include "backend/routes/rows/layout.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace sylvite::backend {
namespace {

using Catch::Matchers::ContainsSubstring;

struct Rows {
    ImageParam x{Float(32), 2, "x"};
    Var n{"n"}, m{"m"};
    RDom r{0, x.dim(0).extent(), "r"};
    Func out{"out"}, total{"total"};

    RowChain match(const std::vector<Func> &outputs) {
        std::vector<Function> functions;
        functions.reserve(outputs.size());
        for (const Func &f : outputs) functions.push_back(f.function());
        Algorithm algorithm(Pipeline(outputs), true);
        return match_rows(algorithm, functions);
    }
};

TEST_CASE_METHOD(Rows, "reductions that don't use each other share a pass") {
    Func low("low"), high("high");
    low(m) = minimum(x(r, m));
    high(m) = maximum(x(r, m));
    total(m) = sum(x(r, m) - low(m));
    out(n, m) = (x(n, m) - low(m)) / (high(m) + total(m));
    const RowChain chain = match({total, out});
    CHECK(chain.reductions.size() == 3);
    CHECK(chain.levels == 2);
    CHECK((chain.outputs[0].span == Span::element && chain.outputs[1].span == Span::row));
}

TEST_CASE_METHOD(Rows, "the reduced dimension need not be the first") {
    const RDom down(0, x.dim(1).extent());
    total(n) = sum(x(n, down));
    out(n, m) = x(n, m) / total(n);
    CHECK(equal(match({out}).outputs[0].access.as<Call>()->args[1], variable(axis::column)));
}

TEST_CASE_METHOD(Rows, "reductions by blocks are recognised") {
    const RDom run(0, 32);
    total(n, m) = sum(x(n * 32 + run, m));
    out(n, m) = x(n, m) - total(n / 32, m);
    const RowChain chain = match({out, total});
    CHECK((chain.block_columns == 32 && chain.levels == 0 && chain.outputs[1].span == Span::run));
}

TEST_CASE_METHOD(Rows, "what is no chain of row reductions is told what to change") {
    const char *message = "";
    SECTION("a product") {
        out(m) = Halide::product(x(r, m));
        message = "or as the max or min";
    }
    SECTION("two dimensions") {
        const RDom all(0, 5, 0, 7);
        out(m) = sum(x(all.x, all.y + m));
        message = "a second row_kernel()";
    }
    SECTION("a sliding window") {
        const RDom window(0, 4);
        total(n, m) = sum(x(n + window, m));
        out(n, m) = total(n / 4, m);
        message = "read at block * W + r";
    }
    SECTION("double") {
        out(m) = sum(cast<double>(x(r, m)));
        message = "reduce in float, int32 or uint32";
    }
    CHECK_THROWS_WITH(match({out}), ContainsSubstring(message));
}

TEST_CASE_METHOD(Rows, "an illegal row schedule is told what to change") {
    out(m) = sum(x(r, m));
    const RowChain chain = match({out});
    const auto derive = [&](int sm, const std::function<void(RowKernel)> &direct) {
        const Pipeline pipeline(out);
        direct(Schedule(pipeline).on(Sm::Ampere).row_kernel({out}));
        return layout_name(
            derive_layout(Directives::of(pipeline).row_kernels[0], chain, analyse_streams(chain), {sm, 0}));
    };
    CHECK(derive(90, [](RowKernel k) { k.per_cluster(4).vectors(8).aligned(); }) == "cluster4_v8_aligned");
    CHECK(derive(80, [](RowKernel k) { k.per_warp(); }) == "warp_v4");
    CHECK_THROWS_WITH(derive(80, [](RowKernel k) { k.per_cluster(4); }), ContainsSubstring("needs Sm::Hopper"));
    CHECK_THROWS_WITH(derive(90, [](RowKernel k) { k.per_cluster(16); }), ContainsSubstring("from 2 to 8"));
    CHECK_THROWS_WITH(derive(90, [](RowKernel k) { k.vectors(0); }), ContainsSubstring("vectors(0)"));
    CHECK_THROWS_WITH(derive(90, [](RowKernel k) { k.across_rows(4).peeled(); }),
                      ContainsSubstring("takes any alignment"));
}

} // namespace
} // namespace sylvite::backend
