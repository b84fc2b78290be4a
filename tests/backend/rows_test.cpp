#include "backend/algorithm/buffers.h"
#include "backend/routes/rows/layout.h"
#include "backend/routes/rows/static_shapes.h"
#include "planning/families.h"
#include "planning/row_plans.h"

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

TEST_CASE_METHOD(Rows, "a selection is known by what it does, in any spelling") {
    using Nans = Selection::Nans;
    total(m) = {-1e30F, -1};
    const Expr key = x(r, m), best = total(m)[0], index = total(m)[1];
    const Tuple taken(key, r), kept(best, index);
    const auto derives = [&](const Tuple &update, Selection selection, int levels = 1) {
        total(m) = update;
        const RowChain chain = match({total});
        CHECK(chain.reductions.at(0).fold == AnyFold(selection));
        CHECK(std::tuple(std::ssize(chain.reductions), chain.levels, chain.usual_levels()) ==
              std::tuple(levels, levels, 1));
    };
    SECTION("first greatest") {
        derives(select(best < key, taken, kept), {true, false, Nans::lose});
    }
    SECTION("last least") {
        derives(select(best >= key, taken, kept), {false, true, Nans::lose});
    }
    SECTION("under strict_float") {
        derives(select(strict_float(key >= best), taken, kept), {true, true, Nans::lose});
    }
    SECTION("ties to the later index") {
        derives(select(key > best || (key == best && index < r), taken, kept), {true, true, Nans::lose});
    }
    SECTION("the last NaN") {
        derives(select(key != key || key < best, taken, kept), {false, false, Nans::last_wins});
    }
    SECTION("an index that follows a max") {
        derives({max(key, best), select(max(key, best) == key, r, index)}, {true, true, Nans::first_wins}, 2);
    }
    SECTION("a negated test") {
        derives(select(!(key <= best), taken, kept), {true, false, Nans::last_wins}, 2);
    }
}

TEST_CASE_METHOD(Rows, "Welford's method is one pass, in any spelling") {
    const ImageParam earlier(Float(32), 2, "earlier");
    const Expr sample = x(r, m) * 3;
    const auto step = [&](const Tuple &initial, const std::function<Tuple(Expr, Expr, Expr)> &next) {
        total(m) = initial;
        total(m) = next(total(m)[0], total(m)[1], total(m)[2]);
    };
    SECTION("a count that starts at 1") {
        step({1.0F, 0.0F, 0.0F}, [&](Expr count, Expr mean, Expr squares) {
            return Tuple(count + 1, mean + (sample - mean) * fast_inverse(count),
                         squares + pow(sample - mean, 2) * (1 - 1 / count));
        });
    }
    SECTION("from loaded statistics") {
        step({earlier(0, m), earlier(1, m), earlier(2, m)}, [&](Expr count, Expr mean, Expr squares) {
            const Expr next = mean * (count / (count + 1)) + sample / (count + 1);
            return Tuple(1 + count, next, squares + (sample - mean) * (sample - next));
        });
    }
    SECTION("the variance itself, and an RDom from 1") {
        const RDom rest(1, x.dim(0).extent() - 1);
        step({0, x(0, m), 0.0F}, [&](Expr steps, Expr mean, Expr variance) {
            const Expr delta = x(rest, m) - mean, next = mean + delta / (rest + 1);
            return Tuple(steps + 1, next, variance + (delta * (x(rest, m) - next) - variance) / (rest + 1));
        });
    }
    const RowChain chain = match({total});
    REQUIRE(chain.reductions.size() == 1);
    CHECK(chain.reductions[0].fold == AnyFold(Moments{}));
}

TEST_CASE_METHOD(Rows, "the online softmax is one pass, in any spelling") {
    total(m) = {Float(32).min(), 0.0F};
    const Expr key = x(r, m), peak = total(m)[0], sum = total(m)[1], grown = max(peak, key);
    SECTION("by cases") {
        total(m) = select(key > peak, Tuple(key, sum * exp(peak - key) + 1), Tuple(peak, sum + exp(key - peak)));
    }
    SECTION("guarded, with weights") {
        total(m) = {grown, select(grown == Float(32).min(), 0, sum * exp(peak - grown) + key * exp(key - grown))};
    }
    out(m) = total(m)[0] + log(total(m)[1]);
    const RowChain chain = match({out});
    CHECK(chain.levels == 1);
    CHECK(std::ranges::count(chain.reductions, AnyFold(Exponentials{}), &RowReduction::fold) == 1);
    CHECK(std::ranges::count(chain.reductions, AnyFold(Fold::maximum), &RowReduction::fold) == 0);
}

TEST_CASE_METHOD(Rows, "a Tuple of plain folds may cover blocks") {
    const RDom run(0, 32);
    total(n, m) = {0.0F, 0.0F};
    total(n, m) = {min(total(n, m)[0], x(n * 32 + run, m)), max(total(n, m)[1], x(n * 32 + run, m))};
    out(n, m) = x(n, m) / (total(n / 32, m)[1] - total(n / 32, m)[0]);
    const RowChain chain = match({out, total});
    CHECK((chain.reductions.size() == 2 && chain.levels == 0 && chain.outputs.size() == 3));
}

TEST_CASE_METHOD(Rows, "a fold over tuples that only resembles a form is refused") {
    total(m) = {0.0F, 0.0F};
    const Expr key = x(r, m), first = total(m)[0], second = total(m)[1], count = cast<float>(r + 1);
    int component = 1;
    SECTION("a best that keeps another key") {
        total(m) = {max(first, -key), select(key > first, count, second)};
    }
    SECTION("the second greatest") {
        total(m) = {max(first, key), max(second, min(first, key))};
    }
    SECTION("a count of records") {
        total(m) = {max(first, key), select(key > first, second + 1, second)};
    }
    SECTION("a margin") {
        total(m) = {max(first, key), select(key > first + 1, count, second)};
    }
    SECTION("deviations from the old mean") {
        total(m) = {first + (key - first) / count, second + (key - first) * (key - first)};
    }
    SECTION("a count with a cap") {
        total(m) = {first + (key - first) / min(count, 1000), second + key};
        component = 0;
    }
    SECTION("a sum that is not rescaled") {
        total(m) = {max(first, key), second + exp(key - max(first, key))};
    }
    CHECK_THROWS_WITH(match({total}), ContainsSubstring(concat("the update of `total[", component, "]` is `")) &&
                                          ContainsSubstring("select(key > best, value, itself)"));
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
    CHECK(derive(80, [](RowKernel k) { k.staged(); }) == "staged");
    CHECK(derive(80, [](RowKernel k) { k.transposed(4).vectors(8); }) == "transposed4_v8");
    CHECK_THROWS_WITH(derive(90, [](RowKernel k) { k.staged().aligned(); }), ContainsSubstring("takes any width"));
}

TEST_CASE_METHOD(Rows, "walks through shared memory refuse what they can't take") {
    total(m) = sum(x(r, m));
    out(n, m) = x(n / 2, m) - total(m);
    const RowChain chain = match({out});
    RowDirective directive;
    const auto derive = [&](RowSpread spread) {
        directive.spread = spread;
        return derive_layout(directive, chain, analyse_streams(chain), {90, 'a'});
    };
    CHECK_THROWS_WITH(derive(RowSpread::staged), ContainsSubstring("no division of the column"));
    CHECK_THROWS_WITH(derive(RowSpread::transposed), ContainsSubstring("one value for each row"));
}

TEST_CASE_METHOD(Rows, "a kernel of constant sizes is launched only as it was compiled") {
    out(m) = sum(x(r, m));
    const RowChain chain = match({out});
    const abi::RowTraits traits = analyse_streams(chain).traits;
    abi::RowRequestOf<Expr> request;
    request.columns = chain.columns;
    request.column_stride = 1;
    std::ranges::fill(request.rows, Expr(1));
    request.rows[0] = 5000;
    request.row_stride[0] = 512;
    abi::KernelRecord kernel{};
    kernel.threads = abi::most_row_threads;
    kernel.rows = {abi::Walk::held, 4, abi::most_row_threads, 1, abi::Alignment::aligned};
    const auto source = [&](const Arguments &arguments) {
        Code code;
        fix_plan(kernel, traits, request, arguments);
        print_static_launch(code, chain, traits, kernel.rows, arguments, "run");
        return code.text();
    };
    const planning::RowProblem problem{512, 5000, 5000, abi::Alignment::aligned};
    const auto takes = [&](int threads) {
        return planning::row_plan(kernel, traits, problem, planning::typical_device(90), threads, 1).has_value();
    };

    CHECK(source(Arguments()).empty());
    CHECK((takes(32) && takes(64)));

    const Arguments known(Arguments::Variables::front_end,
                          {{buffer_field("x", "extent", 0).as<Variable>()->name, 512}});
    CHECK_THAT(source(known), ContainsSubstring("p.columns = 512;") && ContainsSubstring("blockDim.x == 32"));
    CHECK((takes(32) && !takes(64)));
}

} // namespace
} // namespace sylvite::backend
